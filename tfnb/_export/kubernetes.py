"""The manifest that runs an exported program on Kubernetes, and the files that build its image."""

import hashlib
import json
import re
import sys
import textwrap
import unicodedata
from collections.abc import Sequence

from .._errors import Error
from .._spec.options import INTER_OP_THREADS
from .job import Job
from .template import fill

MANIFEST = "kubernetes.yaml"

_PORT = 2222
# A pod's host name, tf-NOTEBOOK-JOB-INDEX, has at most 63 characters, of which an index may need 3.
_NOTEBOOK_LENGTH, _JOB_LENGTH = 38, 17
_DIGEST_LENGTH = 8


def files(job: Job) -> dict[str, str]:
    """The text of each file, by its name."""
    # The prefix makes it start with a letter, as a Service's name must, and keeps YAML from reading it as a number.
    name = f"tf-{_label(job.name, _NOTEBOOK_LENGTH)}"
    # Not "latest", which Kubernetes pulls even if the node has it.
    image = f"{name}:1" if job.image is None else _checked_image(job.image)
    jobs = "".join(_indexed_job(job, role, name, image) for role in job.shape.jobs)
    return {
        MANIFEST: fill(MANIFEST, name=name, port=_PORT, tasks=len(job.shape.names), jobs=jobs.rstrip("\n")),
        "Dockerfile": fill("Dockerfile", image=image.partition("@")[0], python="{}.{}".format(*sys.version_info)),
        ".dockerignore": fill("dockerignore", others="".join(f"!{pattern}\n" for pattern in _patterns(job.files))),
    }


def _patterns(files: Sequence[str]) -> list[str]:
    """For the files that are not Python. A character that would mean something in a pattern matches any."""
    return [re.sub(r"[^\w./-]", "?", name) for name in sorted(files) if not name.endswith(".py")]


def _indexed_job(job: Job, role: str, name: str, image: str) -> str:
    """The Job for the tasks of one of TensorFlow's jobs, `role`."""
    gpus = job.gpus if role in job.training_jobs else 0
    variables = {"TF_NUM_INTEROP_THREADS": (INTER_OP_THREADS, "an op that waits holds a thread")}
    if job.threads:
        variables["TF_NUM_INTRAOP_THREADS"] = (job.threads, "else one for each of the node's CPUs")
    if gpus == 0:
        variables["CUDA_VISIBLE_DEVICES"] = (-1, "no GPU, even if the node shows its own")
    lines = (f'- {{name: {key}, value: "{value}"}}  # {why}' for key, (value, why) in variables.items())
    return fill(
        "kubernetes-job.yaml",
        name=name,
        job_name=_job_name(name, role),
        notebook=json.dumps(job.title, ensure_ascii=False),  # YAML does not read JSON's surrogate pairs
        count=job.shape.jobs[role],
        image=json.dumps(image),
        tf_config=_indented(_tf_config(job, role, name), 16),
        variables=_indented("\n".join(lines), 12),
        port=_PORT,
        cpus=job.threads or 1,
        limits=f"\n{' ' * 12}limits: {{nvidia.com/gpu: {gpus}}}" if gpus else "",
    )


def _tf_config(job: Job, role: str, name: str) -> str:
    """TF_CONFIG, with the index left for the kubelet to fill in."""
    cluster = {
        other: [f"{_job_name(name, other)}-{index}.{name}:{_PORT}" for index in range(count)]
        for other, count in job.shape.jobs.items()
    }
    jobs = ",\n".join(f"  {json.dumps(other)}: {json.dumps(addresses)}" for other, addresses in cluster.items())
    return f'{{"cluster": {{\n{jobs}\n}}, "task": {{"type": {json.dumps(role)}, "index": $(JOB_COMPLETION_INDEX)}}}}'


def _indented(text: str, columns: int) -> str:
    """The text for a field at that column."""
    return textwrap.indent(text, " " * columns).lstrip()


def _job_name(name: str, role: str) -> str:
    return f"{name}-{_label(role, _JOB_LENGTH)}"


def _label(text: str, length: int) -> str:
    """The text as a part of a DNS label. If it has to change, a digest keeps it apart from others like it."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    label = re.sub(r"[^a-z0-9]+", "-", plain).strip("-")
    if label == text and 0 < len(label) <= length:
        return label
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:_DIGEST_LENGTH]
    return f"{label[: length - _DIGEST_LENGTH - 1].rstrip('-')}-{digest}".lstrip("-")


def _checked_image(image: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:/@-]*", image):
        raise Error(f"{image!r} is not the name of an image.", "Give one as Docker takes it, as in: team/census:3")
    return image
