"""The text of an export's files for Slurm and Kubernetes. tests/remote hands them to the real schedulers."""

import re
import subprocess
import sys

import pytest
from hypothesis import given, strategies

import tfnb
from tfnb._export import kubernetes, slurm

from ..support.job_folder import make_job

SERVERS = "chief=1 worker=4 ps=1"


def script(*arguments, **options):
    return slurm.files(make_job(*arguments, **options))["train.sbatch"]


def directives(*arguments, **options):
    found = dict(re.findall(r"^#SBATCH --([\w-]+)=?(.*)", script(*arguments, **options), re.MULTILINE))
    return {name: value for name, value in found.items() if name not in ("job-name", "open-mode", "ntasks")}


def names_in(job):
    return re.findall(r"^  name: (.*)", kubernetes.files(job)["kubernetes.yaml"], re.MULTILINE)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "cpus-per-task=1"),
        ({"threads": 3, "slurm": {"nodes": 4}}, "cpus-per-task=3 nodes=4 mincpus=6"),
        ({"slurm": {"part": "gpu", "mem": "8G", "hold": ""}}, "cpus-per-task=1 nodes=1 partition=gpu mem=8G hold="),
        ({"slurm": {"jobid": "12", "immediate": "", "time": "5"}}, "cpus-per-task=1 time=5"),
        ({"slurm": {"exclusive": True}}, "exclusive="),
        ({"gpus": 0}, "cpus-per-task=1"),
        ({"gpus": 2}, "cpus-per-task=1 nodes=1 gres=gpu:8"),
        ({"gpus": 1, "slurm": {"nodes": 3}}, "cpus-per-task=1 nodes=3 mincpus=2 gres=gpu:2"),
        ({"gpus": 1, "slurm": {"gres": "scratch:1"}}, "cpus-per-task=1 nodes=1 gres=scratch:1,gpu:4"),
        ({"gpus": 1, "slurm": {"gres": "gpu:big:4"}}, "cpus-per-task=1 nodes=1 gres=gpu:big:4"),
        ({"gpus": 1, "slurm": {"gpus": 4, "cpus-per-gpu": 2}}, "gpus=4 cpus-per-gpu=2"),
        # In the notebook's job, these two count for a node.
        ({"slurm": {"cpus-per-task": 12}}, "cpus-per-task=2"),
        ({"gpus": 1, "slurm": {"gpus-per-task": 4}}, "cpus-per-task=1 nodes=1 gpus-per-node=4"),
    ],
)
def test_the_notebooks_options_become_directives(options, expected):
    assert directives(SERVERS, **options) == dict(word.split("=") for word in expected.split())


def test_under_all_reduce_the_chief_gets_gpus_too():
    job = make_job("chief=1 worker=2", gpus=1)
    assert "#SBATCH --gres=gpu:3\n" in slurm.files(job)["train.sbatch"]
    assert kubernetes.files(job)["kubernetes.yaml"].count("nvidia.com/gpu: 1") == 2


def test_the_line_for_memory_is_offered_only_if_none_is_given():
    assert "##SBATCH --mem-per-cpu" in script() and "##SBATCH" not in script(slurm={"mem": "4G"})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"slurm": {"ntasks": 9}}, "The shape sets the number of tasks"),
        ({"slurm": {"tasks_per_node": 9}}, "The shape sets the number of tasks"),
        ({"slurm": {"wrap": "true"}}, "It would replace the script"),
        ({"slurm": {"nodes": 3}}, "from 1 to 2"),
        ({"slurm": {"cpus-per-task": "many"}}, "Give a whole number"),
        ({"slurm": {"comment": ""}}, "--comment has no value"),
        ({"slurm": {"output": True}}, "--output has no value"),
        ({"slurm": {"comment": "a\ntouch b"}}, "only printable text"),
        ({"slurm": {"a\ntouch b": "c"}}, "is not an option of Slurm"),
        ({"python": ""}, "Give its path on the nodes"),
        ({"setup": ["a\0"]}, "Give a shell command"),
    ],
)
def test_a_bad_option_is_refused(options, words):
    with pytest.raises(tfnb.Error, match=words):
        script(**options)


@pytest.mark.parametrize("image", ["", "-x", "a b", "a\nRUN b", 'a"', "$(a)", "a\n"])
def test_a_bad_image_is_refused(image):
    with pytest.raises(tfnb.Error, match="is not the name of an image"):
        kubernetes.files(make_job(image=image))


@given(strategies.text(strategies.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_the_shell_reads_a_python_as_it_was_given_but_for_the_home_folder(path):
    line = re.search(r"^python=.*", script(python=f"~/{path}"), re.MULTILINE)[0]
    printed = subprocess.check_output(["bash", "-c", f'{line}; printf %s "$python"'], env={"HOME": "/home/x"})
    assert printed.decode() == f"/home/x/{path}"


@given(strategies.text(strategies.characters(), max_size=80))
def test_a_name_adds_no_line_and_makes_dns_labels(name):
    job, plain = make_job(SERVERS, name), make_job(SERVERS)
    for module in slurm, kubernetes:
        for file, text in module.files(job).items():
            assert len(text.encode().decode().splitlines()) == len(module.files(plain)[file].splitlines())
    assert all(re.fullmatch(r"[a-z][a-z0-9-]{0,57}[a-z0-9]", each) for each in names_in(job))


def test_a_plain_name_stays_and_similar_ones_stay_apart():
    assert names_in(make_job("2 1", "census-2"))[2:] == ["tf-census-2", "tf-census-2-worker", "tf-census-2-ps"]
    similar = ["a-b", "a_b", "A-b", "a b", "a--b", "á-b", "a-b-"]
    assert len({names_in(make_job(name=name))[0] for name in similar}) == len(similar)


def test_the_image_has_this_python_and_what_the_manifest_expects():
    files = kubernetes.files(make_job())
    dockerfile, manifest = files["Dockerfile"], files["kubernetes.yaml"]
    assert f"\nFROM python:{sys.version_info.major}.{sys.version_info.minor}-slim\n" in dockerfile
    code, work = re.findall(r"^WORKDIR (.*)", dockerfile, re.MULTILINE)
    image, user = re.search(r"--tag (\S+)", dockerfile)[1], re.search(r"USER (\d+)", dockerfile)[1]
    for text in f"{code}/train.py]", f"workingDir: {work}\n", f'image: "{image}"\n', f"runAsUser: {user}\n":
        assert text in manifest


def test_the_files_are_the_same_in_another_process_which_loads_no_tensorflow():
    code = """
import sys
from tfnb._export import job, kubernetes, slurm
from tfnb._spec.shape import Shape
job = job.Job("My notebook", Shape.parse("chief=1 worker=2 ps=1"), True, 2, 1, {"time": "5", "qos": "a"}, ["true"])
print(*slurm.files(job).values(), *kubernetes.files(job).values())
assert not {"tensorflow", "IPython"} & sys.modules.keys()
"""
    first, second = (subprocess.check_output([sys.executable, "-c", code], text=True) for _ in range(2))
    assert first == second and "@{" not in first
