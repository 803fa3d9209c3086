"""Logistic regression on the census data, as a classic between-graph program that TF_CONFIG drives.

    tfnb run master=1 worker=2 ps=1 census.py adult.data

Every task runs this file. The ps holds the weights. The master initialises them, writes summaries and scores the
model. The workers wait for the master, and then train without waiting for each other. The first 80% of the rows
train the model, and the last 20% test it.

The data is the Adult (Census Income) data set by Barry Becker and Ronny Kohavi, from the UCI Machine Learning
Repository, under CC BY 4.0. This script does not import tfnb: it runs wherever something sets TF_CONFIG.
"""

import argparse
import codecs
import csv
import json
import math
import os
import re
import sys
import time
import unicodedata
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation", "relationship"),
    *("race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country", "income"),
]
NUMBERS = ["age", "education-num", "capital-gain", "capital-loss", "hours-per-week"]
# fnlwgt is the census's sampling weight, and says nothing of the person.
CATEGORIES = [column for column in COLUMNS[:-1] if column not in (*NUMBERS, "fnlwgt")]
OTHER_NAMES = {"gender": "sex", "educationalnum": "education-num", "class": "income", "salary": "income"}
LABELS = {"<=50K": 0, ">50K": 1}
COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$|#+$)")  # but not a spreadsheet's #N/A or #REF!
BATCH = 128

Person = dict[str, str | float]


# Reading the file


def read_people(path: Path) -> list[Person]:
    """Takes the file with or without a header, with any line ends, and with commas, semicolons or tabs."""
    try:
        data = path.read_bytes()
    except OSError as error:
        sys.exit(f"{path} can't be read: {error.strerror}. Give the path of adult.data.")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    reader = csv.reader(text.splitlines(), delimiter=max(",;\t|", key=text.count), skipinitialspace=True)
    people: list[Person] = []
    header = COLUMNS
    try:
        for row in reader:
            fields = [field.strip() for field in row]
            if sum(map(bool, fields)) <= (0 if people else 1) or COMMENT.match(fields[0]):
                continue  # a blank line, a comment, or a title such as adult.test has
            names = [column_named(field) for field in fields]
            if "age" in names:
                header = checked_header(names)
            else:
                people.append(person_in(fields, header))
    except (ValueError, csv.Error) as error:
        sys.exit(f"{path}, line {reader.line_num}: {error}")
    if len(people) < 5:
        sys.exit(f"{path} has {len(people)} rows of census data, too few to train on. Give the path of adult.data.")
    return people


def column_named(title: str) -> str:
    letters = re.sub("[^a-z]", "", title.lower())
    return next((column for column in COLUMNS if column.replace("-", "") == letters), OTHER_NAMES.get(letters, title))


def checked_header(names: list[str]) -> list[str]:
    for column in [*NUMBERS, *CATEGORIES, "income"]:
        if names.count(column) != 1:
            raise ValueError(f"the header must name one column {column!r}. The usual names: {', '.join(COLUMNS)}")
    return names


def person_in(fields: list[str], header: list[str]) -> Person:
    if len(fields) < len(header) or any(fields[len(header) :]):
        raise ValueError(f"there are {len(fields)} fields, not the {len(header)} of: {', '.join(header)}")
    values = dict(zip(header, fields, strict=False))
    label = values["income"].upper().replace(" ", "").removesuffix(".")  # adult.test ends each with a full stop
    if label not in LABELS:
        raise ValueError(f"income is {values['income']!r}, not <=50K or >50K")
    person: Person = {column: category_in(values[column]) for column in CATEGORIES}
    return person | {column: number_in(values[column], column) for column in NUMBERS} | {"income": LABELS[label]}


def category_in(text: str) -> str:
    """One spelling for "Never-married", "never married" and the like, and one for a missing value."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).lower()) or "?"


def number_in(text: str, column: str) -> float:
    if re.fullmatch(r"\d(?:\.\d+)?[eE]\+?\d{1,2}", text):  # as spreadsheets and NumPy write them
        return float(text)
    # All are whole numbers, so 2,174 and 2.174 can only be 2174.
    whole = re.fullmatch(r"(\d+|[1-9]\d{0,2}(?:[,.'\s]\d{3})+?)(?:[.,]0{1,2})?", text)
    if not whole:
        raise ValueError(f"{column} is {text!r}, not a whole number")
    return float(re.sub(r"\D", "", whole[1]))


def encode(people: list[Person], training_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Numbers scaled and categories one-hot, judged by the training rows alone."""
    numbers = np.array([[person[column] for column in NUMBERS] for person in people])
    seen = numbers[:training_rows]
    parts = [(numbers - seen.mean(axis=0)) / np.maximum(seen.std(axis=0), 1e-6)]
    for column in CATEGORIES:
        values = np.array([person[column] for person in people])
        parts.append(values[:, None] == np.unique(values[:training_rows]))
    return np.hstack(parts).astype(np.float32), np.array([person["income"] for person in people], np.float32)


# The model, and each job's part


class Model:
    """Every task builds this same graph. Its variables are shared by name, on the ps."""

    def __init__(self, width: int) -> None:
        self.features = tf.placeholder(tf.float32, [None, width])
        self.labels = tf.placeholder(tf.float32, [None])
        weights = tf.get_variable("weights", [width], initializer=tf.zeros_initializer())
        bias = tf.get_variable("bias", [], initializer=tf.zeros_initializer())
        logits = tf.linalg.matvec(self.features, weights) + bias
        self.loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=self.labels, logits=logits))
        self.accuracy = tf.reduce_mean(tf.cast(tf.equal(logits > 0, self.labels > 0), tf.float32))
        self.step = tf.train.get_or_create_global_step()
        self.train = tf.train.AdagradOptimizer(0.3).minimize(self.loss, self.step)
        self.summary = tf.summary.merge(
            [tf.summary.scalar("loss", self.loss), tf.summary.scalar("accuracy", self.accuracy)]
        )
        self.finished = tf.get_variable("finished_workers", initializer=0, trainable=False)
        self.finish = self.finished.assign_add(1, use_locking=True)
        self.initialise = tf.global_variables_initializer()


def lead(session: tf.Session, model: Model, x: np.ndarray, y: np.ndarray, workers: int, logdir: str) -> None:
    session.run(model.initialise)
    print("Initialised the model.")
    feed = {model.features: x, model.labels: y}
    with tf.summary.FileWriter(logdir, session.graph) as writer:
        while True:
            is_over = session.run(model.finished) == workers  # first, so that the last score is of the final weights
            summary, step, accuracy = session.run([model.summary, model.step, model.accuracy], feed)
            writer.add_summary(summary, step)
            if is_over:
                break
            time.sleep(0.25)
    print(f"Wrote summaries to {logdir}")
    print(f"Accuracy on the last {len(y):,} rows, after {step:,} steps: {accuracy:.4f}")


def work(session: tf.Session, model: Model, x: np.ndarray, y: np.ndarray, epochs: int) -> None:
    print("Waiting for the master.")
    uninitialised = tf.report_uninitialized_variables()
    while session.run(uninitialised).size:
        time.sleep(0.1)
    for epoch in range(1, epochs + 1):
        losses = []
        for rows in np.array_split(np.random.permutation(len(y)), math.ceil(len(y) / BATCH)):
            loss, _ = session.run([model.loss, model.train], {model.features: x[rows], model.labels: y[rows]})
            losses.append(loss)
        print(f"Epoch {epoch}: loss {np.mean(losses):.3f}")
    session.run(model.finish)


def main() -> None:
    parser = argparse.ArgumentParser(description="Logistic regression on the census data, driven by TF_CONFIG.")
    parser.add_argument("data", type=Path, help="the path of adult.data")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--logdir", default="census-logs", help="where the master writes summaries")
    options = parser.parse_args()
    tf.logging.set_verbosity(tf.logging.ERROR)  # every TensorFlow 1 call is deprecated

    config = json.loads(os.environ.get("TF_CONFIG", "{}"))
    jobs = config.get("cluster", {})
    if jobs.keys() not in ({"master", "worker", "ps"}, {"chief", "worker", "ps"}):
        sys.exit("TF_CONFIG must list a master, workers and a ps. Use the shape: master=1 worker=2 ps=1")
    job, index, workers = config["task"]["type"], int(config["task"]["index"]), len(jobs["worker"])
    device = f"/job:{job}/task:{index}"
    # A task that sees only the ps does not wait for the other workers, nor fail when one of them leaves.
    settings = tf.ConfigProto(device_filters=["/job:ps", device])
    server = tf.train.Server(jobs, job_name=job, task_index=index)
    if job == "ps":
        server.join()

    people = read_people(options.data)
    split = len(people) * 4 // 5
    x, y = encode(people, split)
    with tf.Graph().as_default():
        with tf.device(tf.train.replica_device_setter(worker_device=device, cluster=jobs)):
            model = Model(x.shape[1])
        with tf.Session(server.target, config=settings) as session:
            if job == "worker":
                work(session, model, x[index:split:workers], y[index:split:workers], options.epochs)
            else:
                lead(session, model, x[split:], y[split:], workers, options.logdir)


if __name__ == "__main__":
    main()
