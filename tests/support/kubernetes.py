"""A real Kubernetes control plane with no nodes, on the loopback of a host of the test network, with its own keys."""

import json
import os
import re
import secrets
import subprocess

from .checkout import ROOT
from .kernel import wait_for
from .requirements import require_program, unavailable

PROGRAMS = ROOT / ".venv/kubernetes/bin"
_HOST = "stranger"
_CONTROLLERS = "job-controller,endpointslice-controller,serviceaccount-controller"


def install():
    result = subprocess.run([ROOT / "scripts/setup-kubernetes"], capture_output=True, text=True)
    if result.returncode == 127:
        unavailable(result.stderr.strip())
    assert result.returncode == 0, result.stdout + result.stderr


class ControlPlane:
    """etcd, the API server, and the controllers that make Pods and EndpointSlices. Nothing runs the pods."""

    def __init__(self, network):
        self._network = network
        folder = network.folder / "kubernetes"
        folder.mkdir()
        key, token, config = folder / "key", secrets.token_hex(16), folder / "config"
        keygen = [require_program("ssh-keygen"), "-q", "-t", "ecdsa", "-m", "PEM", "-N", "", "-f", key]
        subprocess.run(keygen, check=True)
        (folder / "tokens").write_text(f"{token},tests,tests,system:masters\n")
        server = {"server": "https://127.0.0.1:6443", "certificate-authority": str(folder / "apiserver.crt")}
        settings = {
            "clusters": [{"name": "tests", "cluster": server}],
            "users": [{"name": "tests", "user": {"token": token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
            "current-context": "tests",
        }
        config.write_text(json.dumps(settings))
        # Nothing of the user's: no kubeconfig, cache or proxy.
        self._environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(config)}

        self._start("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync")  # it listens on loopback
        wait_for(lambda: 2379 in network.listening_ports(_HOST), "etcd", 60)
        self._start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--authorization-mode=RBAC",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder}/tokens",
            "--service-account-issuer=tests",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
        )
        wait_for(lambda: 6443 in network.listening_ports(_HOST), "the API server's port", 120)
        wait_for(lambda: self.run("get", "--raw=/readyz").returncode == 0, "the API server", 120)
        options = [f"--kubeconfig={config}", f"--controllers={_CONTROLLERS}", "--leader-elect=false", "--secure-port=0"]
        self._start("kube-controller-manager", *options)

    def _start(self, program, *options):
        self._network.spawn(_HOST, [PROGRAMS / program, *options], program, env=self._environment)

    def run(self, *arguments, text=None):
        """Runs kubectl, with `text` as its input."""
        command = [*self._network.prefix(_HOST), PROGRAMS / "kubectl", *arguments]
        return subprocess.run(command, input=text, env=self._environment, capture_output=True, text=True, timeout=60)

    def namespace(self):
        return Namespace(self)


class Namespace:
    """A new namespace, which admits only pods that meet the strictest Pod Security Standard."""

    def __init__(self, plane):
        self._plane = plane
        self._name = f"test-{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self._name, "labels": labels}}
        self.kubectl("create", "--filename=-", text=json.dumps(manifest))
        wait_for(lambda: self.get("serviceaccounts"), "the service account, without which no pod is admitted", 60)

    def run(self, *arguments, text=None):
        return self._plane.run(f"--namespace={self._name}", *arguments, text=text)

    def kubectl(self, *arguments, text=None):
        result = self.run(*arguments, text=text)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def apply(self, manifest, *options):
        return self.run("apply", "--validate=strict", "--warnings-as-errors", "--filename=-", *options, text=manifest)

    def get(self, kind, *options):
        return json.loads(self.kubectl("get", kind, "--output=json", *options))["items"]

    def wait_for_pods(self, count):
        """The pods that have not ended, once there are that many."""

        def pods():
            found = self.get("pods", "--field-selector=status.phase!=Failed,status.phase!=Succeeded")
            return len(found) == count and found

        return wait_for(pods, f"{count} pods", 60)

    def set_status(self, pod, **status):
        """Reports what a kubelet would."""
        patch = json.dumps({"status": status})
        self.kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", "--type=merge", "--patch", patch)


def environment_of(pod):
    """Its container's variables, as the kubelet sets them: $(NAME) stands only for one that comes earlier."""
    (container,) = pod["spec"]["containers"]
    variables = {}
    for entry in container["env"]:
        if "valueFrom" in entry:
            field, key = re.fullmatch(
                r"metadata\.(\w+)\['(.+)'\]", entry["valueFrom"]["fieldRef"]["fieldPath"]
            ).groups()
            variables[entry["name"]] = pod["metadata"][field][key]
        else:
            variables[entry["name"]] = re.sub(
                r"\$\$|\$\((\w+)\)",
                lambda found: variables.get(found[1], found[0]) if found[1] else "$",
                entry.get("value", ""),
            )
    return variables
