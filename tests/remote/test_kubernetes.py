"""An export's manifest on a real API server and Job controller. There is no kubelet, so no pod runs."""

import re
import shlex
import sys

import pytest

import tfnb
from tfnb._export import kubernetes

from ..support.hosts import ADDRESSES, Network
from ..support.job_folder import make_job, reports, write_folder
from ..support.kernel import wait_for
from ..support.kubernetes import ControlPlane, environment_of, install

pytestmark = pytest.mark.timeout(600)  # the first test may have to install Kubernetes

SERVERS = "chief=1 worker=2 ps=1"
ODD = """-a "b" 'c' $(JOB_COMPLETION_INDEX) `d` \\ # {e}: @{port} é 🙂"""


@pytest.fixture(scope="module")
def network():
    install()
    with Network() as network:
        yield network


@pytest.fixture(scope="module")
def plane(network):
    return ControlPlane(network)


@pytest.fixture
def namespace(plane):
    return plane.namespace()


def manifest(*arguments, **options):
    return kubernetes.files(make_job(*arguments, **options))["kubernetes.yaml"]


def apply(namespace, text):
    result = namespace.apply(text)
    assert result.returncode == 0 and not result.stderr, result.stderr


def by_task(pods):
    configs = [tfnb.parse_tf_config(environment_of(pod)["TF_CONFIG"]) for pod in pods]
    return {f"{config.task_type}:{config.task_id}": pod for config, pod in zip(configs, pods, strict=True)}


def assert_each_has_the_names_of_all(pods):
    expected = {}
    for task, pod in pods.items():
        job, index = task.split(":")
        expected.setdefault(job, {})[int(index)] = "{hostname}.{subdomain}:2222".format(**pod["spec"])
    assert all(tfnb.parse_tf_config(environment_of(pod)["TF_CONFIG"]).jobs == expected for pod in pods.values())


def end(namespace, pod, code):
    # The controller counts its delay before a restart from this time, so there is none.
    state = {"terminated": {"exitCode": code, "finishedAt": "2001-01-01T00:00:00Z"}}
    container = {"name": "train", "state": state, "image": "", "imageID": "", "ready": False, "restartCount": 0}
    namespace.set_status(pod, phase="Failed" if code else "Succeeded", containerStatuses=[container])


def conditions(namespace):
    (job,) = namespace.get("jobs")
    return {condition["type"] for condition in job["status"].get("conditions", []) if condition["status"] == "True"}


def test_processes_with_the_pods_variables_meet_under_the_services_names(network, namespace, tmp_path):
    apply(namespace, manifest(SERVERS))
    pods = by_task(namespace.wait_for_pods(4))
    assert sorted(pods) == ["chief:0", "ps:0", "worker:0", "worker:1"]
    assert_each_has_the_names_of_all(pods)
    hosts = dict(zip(ADDRESSES, pods.values(), strict=True))
    for host, pod in hosts.items():
        namespace.set_status(pod, podIP=ADDRESSES[host], podIPs=[{"ip": ADDRESSES[host]}])  # and not ready

    def records():
        """What a cluster's DNS server makes of the Service's endpoints."""
        found = {
            f"{endpoint['addresses'][0]} {endpoint['hostname']}.{service['metadata']['name']}"
            for part in namespace.get("endpointslices", "--selector=kubernetes.io/service-name=tf-census")
            for endpoint in part["endpoints"] or []
            if endpoint["conditions"]["ready"]
        }
        return len(found) == 4 and found

    (service,) = namespace.get("services")
    assert service["spec"]["clusterIP"] == "None"
    write_folder(tmp_path, {"hosts": "\n".join(wait_for(records, "the endpoints", 60)) + "\n"})
    # Each has a mount namespace of its own.
    command = ["sh", "-c", 'mount --bind hosts /etc/hosts && exec "$0" train.py', sys.executable]
    processes = [
        network.spawn(host, command, "pods", cwd=tmp_path, env={"PATH": "/usr/bin:/usr/sbin", **environment_of(pod)})
        for host, pod in hosts.items()
    ]
    assert [process.wait(90) for process in processes] == [0] * 4, (network.folder / "pods.log").read_text()
    assert reports(tmp_path).keys() == pods.keys()


def test_pods_get_their_resources_and_only_their_own_run_may_call_them(namespace):
    apply(namespace, manifest(SERVERS, gpus=2, threads=3, image="team/census:3") + "---\n" + manifest("1", "other"))
    pods = namespace.wait_for_pods(5)
    (policy,) = namespace.get("networkpolicies", "--selector=app=tf-census")
    selector = policy["spec"]["podSelector"]
    assert policy["spec"]["ingress"] == [{"from": [{"podSelector": selector}]}]
    assert policy["spec"]["policyTypes"] == ["Ingress"]
    selected = [pod for pod in pods if selector["matchLabels"].items() <= pod["metadata"]["labels"].items()]
    assert len(selected) == len(by_task(selected)) == 4
    (claim,) = namespace.get("persistentvolumeclaims", "--selector=app=tf-census")
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    for task, pod in by_task(selected).items():
        (container,), (volume,) = pod["spec"]["containers"], pod["spec"]["volumes"]  # so no token is mounted
        assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
        assert container["volumeMounts"] == [{"name": volume["name"], "mountPath": container["workingDir"]}]
        assert container["image"] == "team/census:3" and container["resources"]["requests"]["cpu"] == "3"
        gpus = container["resources"].get("limits", {}).get("nvidia.com/gpu")
        assert (gpus, environment_of(pod).get("CUDA_VISIBLE_DEVICES")) == (
            ("2", None) if task.startswith("worker") else (None, "-1")
        )


def test_a_failed_task_comes_back_under_its_name_and_at_last_fails_the_job(namespace):
    apply(namespace, manifest("2"))
    seen = set()
    for _ in range(5):
        pods = by_task(namespace.wait_for_pods(2))
        assert_each_has_the_names_of_all(pods)
        seen.add(pods["worker:1"]["metadata"]["uid"])
        end(namespace, pods["worker:1"], 1)
    assert len(seen) == 5
    wait_for(lambda: "FailureTarget" in conditions(namespace), "the Job to give up", 60)
    # No node has the other pod, so the API server lets it go as soon as the controller deletes it.
    wait_for(lambda: "Failed" in conditions(namespace), "the Job to fail", 60)
    assert {pod["status"]["phase"] for pod in namespace.get("pods")} == {"Failed"}


def test_the_commands_in_its_comments_run_it_again_on_the_same_volume(namespace):
    text = manifest("1")
    apply(namespace, text)
    end(namespace, *namespace.wait_for_pods(1), 0)
    wait_for(lambda: "Complete" in conditions(namespace), "the Job to complete", 60)
    (claim,) = namespace.get("persistentvolumeclaims")
    namespace.kubectl(*shlex.split(re.search(r"kubectl (delete jobs.*)", text)[1], comments=True))
    apply(namespace, text)
    namespace.wait_for_pods(1)
    assert [each["metadata"]["uid"] for each in namespace.get("persistentvolumeclaims")] == [claim["metadata"]["uid"]]


def test_any_name_makes_valid_objects_of_its_own(namespace):
    names = ["no", "1e3", "01 Intro", "01_intro", "日本語", "中文", "", "x" * 300, "x" * 301, f"{ODD}\n---\nkind: Pod"]
    apply(namespace, "---\n".join(manifest("1", name) for name in names))
    titles = [job["metadata"]["annotations"]["notebook"] for job in namespace.get("jobs")]
    assert sorted(titles) == sorted(name.replace("\n", " ") or "train" for name in names)
    for pod in namespace.wait_for_pods(len(names)):
        assert_each_has_the_names_of_all(by_task([pod]))


def test_any_job_name_makes_valid_pods(namespace):
    shape = f"chief=1 worker=1 ps=1 PS=1 my_job=1 My_Job_=1 no=1 {'a' * 80}=1"
    apply(namespace, manifest(shape, "x" * 300))
    pods = by_task(namespace.wait_for_pods(8))
    assert sorted(pods) == sorted(make_job(shape).shape.names)
    assert_each_has_the_names_of_all(pods)
    # The API server checks that the last index fits in a host name.
    assert namespace.apply(manifest(f"{'a' * 80}=128", "y" * 300), "--dry-run=server").returncode == 0


def test_a_broken_manifest_is_refused(namespace):
    faults = [
        ("completionMode:", "completionmode:", "unknown field"),
        ("tf-census-worker\n", f"{'x' * 62}\n", "invalid DNS label"),
        ("runAsNonRoot: true", "runAsNonRoot: false", "would violate PodSecurity"),
    ]
    for old, new, words in faults:
        result = namespace.apply(manifest().replace(old, new), "--dry-run=server")
        assert result.returncode != 0 and words in result.stderr, result.stderr
