"""The examples for the census data, on made-up people."""

import random
import re

import pytest

from ..support.checkout import ROOT

SCRIPT = ROOT / "examples/census.py"
HEADER = (
    "age,workclass,fnlwgt,education,education_num,marital_status,occupation,relationship,race,gender,"
    "capital_gain,capital_loss,hours_per_week,native_country,income"
)


def census(rows):
    """Income follows from hours and occupation together, so that neither numbers nor categories suffice alone."""
    draw = random.Random(0)
    for _ in range(rows):
        hours, occupation = draw.randint(10, 70), draw.choice(["Sales", "Craft-repair"])
        income = ">50K" if hours > (25 if occupation == "Sales" else 55) else "<=50K"
        person = [draw.randint(18, 80), "?", 1, "Masters", 14, "Widowed", occupation, "Wife", "Other", "Female"]
        yield ", ".join(map(str, [*person, 2174, 0, hours, "Peru", income])) + "\n"


PLAIN = "".join(census(6))
AGE = PLAIN.partition(",")[0]


@pytest.fixture
def read(shared_kernel, tmp_path):
    shared_kernel.run(f"import runpy, pathlib\nread_people = runpy.run_path({str(SCRIPT)!r})['read_people']")

    def call(content):
        (tmp_path / "adult.data").write_bytes(content if isinstance(content, bytes) else content.encode())
        return f"read_people(pathlib.Path({str(tmp_path / 'adult.data')!r}))"

    return call


def test_it_learns_and_writes_summaries(no_cluster, tmp_path):
    (tmp_path / "adult.data").write_text("".join(census(5000)))
    line = f"%tfrun master=1 worker=2 ps=1 '{SCRIPT}' '{tmp_path}/adult.data' --epochs 8 --logdir '{tmp_path}/logs'"
    text = no_cluster.run(line).text
    accuracy = float(re.search(r"\[master:0\] Accuracy on the last 1,000 rows, after 256 steps: (.*)", text)[1])
    assert accuracy > 0.95 and "WARNING" not in text and "ERROR" not in text
    (events,) = (tmp_path / "logs").iterdir()
    no_cluster.run(f"*_, last = tf.compat.v1.train.summary_iterator({str(events)!r})")
    step, scalars = no_cluster.value("[last.step, {value.tag: value.simple_value for value in last.summary.value}]")
    assert step == 256 and scalars["accuracy"] == pytest.approx(accuracy, abs=1e-4)


@pytest.mark.parametrize("shape", ["2", "chief=1 worker=2 ps=2"])
def test_the_keras_example_learns_and_saves_a_model_that_takes_text(no_cluster, tmp_path, shape):
    (tmp_path / "adult.data").write_text("".join(census(5000)))
    script = SCRIPT.with_stem("census_keras")
    text = no_cluster.run(f"%tfrun {shape} '{script}' '{tmp_path}/adult.data' --epochs 5 --save census.keras").text
    (accuracy,) = re.findall(r"Accuracy on the last 1,000 rows: (.*)", text)
    assert float(accuracy) > 0.9 and text.count("Epoch 1/5") == 1 and "WARNING" not in text and "ERROR" not in text
    no_cluster.run("import keras\nmodel = keras.saving.load_model('census.keras')")
    assert no_cluster.value("model.input['occupation'].dtype") == "string"


def test_it_reads_the_file_as_people_save_it(shared_kernel, read):
    people = shared_kernel.value(read(PLAIN))
    assert len(people) == 6 and (people[0]["age"], people[0]["capital-gain"]) == (int(AGE), 2174)
    backwards = "".join(",".join(line.split(",")[::-1]) + "\n" for line in [HEADER, *PLAIN.splitlines()])
    for variant in [
        f"{HEADER}\n{PLAIN}".encode("utf-8-sig"),
        f"\n{PLAIN}".replace("\n", "\r\n\r\n"),
        PLAIN.replace(", ", "\t").encode("utf-16"),
        PLAIN.replace(", ", ";").replace("2174", "2.174"),
        "|a title\n# a comment, and more\n" + PLAIN.replace("K\n", "K.\n").replace("2174", "2.174E+03"),
        PLAIN.replace("Craft-repair", '"craft repair"').replace("?", ""),
        backwards,
    ]:
        assert shared_kernel.value(read(variant)) == people, variant


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "0 rows"),
        (PLAIN.replace(AGE, "#N/A", 1), "line 1: age is '#N/A'"),
        (PLAIN + "1, 2\n", "line 7: there are 2 fields"),
        (PLAIN.replace("<=50K", "low"), "income is 'low'"),
        (HEADER.replace("race", "other") + "\n" + PLAIN, "one column 'race'"),
    ],
    ids=range(5),
)
def test_it_names_what_it_cannot_read(shared_kernel, read, content, words):
    assert words in shared_kernel.fail(read(content), "SystemExit").error["evalue"]
