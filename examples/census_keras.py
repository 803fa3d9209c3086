"""A Keras model of the census data, with lookups and embeddings, under the strategy that TF_CONFIG calls for.

    tfnb run 2 census_keras.py adult.data                         # all-reduce
    tfnb run chief=1 worker=2 ps=2 census_keras.py adult.data     # parameter servers

The first 80% of the rows train the model, and the last 20% test it. census.py, beside this file, reads them.

The data is the Adult (Census Income) data set by Barry Becker and Ronny Kohavi, from the UCI Machine Learning
Repository, under CC BY 4.0.
"""

import argparse
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from census import CATEGORIES, NUMBERS, Person, read_people

import tfnb

tfnb.patch_keras()  # `tfnb run` would do this itself; Slurm or Kubernetes would not

BATCH = 256
EMBEDDING_WIDTH = 8


def choose_strategy(resolver: tf.distribute.cluster_resolver.ClusterResolver) -> tf.distribute.Strategy:
    """With a ps in the cluster, the chief trains the model, and the other tasks only serve it."""
    spec = resolver.cluster_spec()
    if "ps" not in spec.jobs:
        return tf.distribute.MultiWorkerMirroredStrategy(resolver)
    if "chief" not in spec.jobs:
        sys.exit("Parameter servers need a chief. Use the shape: chief=1 worker=2 ps=2")
    if resolver.task_type != "chief":
        tf.distribute.Server(spec, resolver.task_type, resolver.task_id, protocol="grpc").join()
    # These tables are too small to be split. One of millions of rows would be.
    partitioner = tf.distribute.experimental.partitioners.MinSizePartitioner(max_shards=spec.num_tasks("ps"))
    return tf.distribute.ParameterServerStrategy(resolver, partitioner)


def columns_of(people: list[Person]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    features = {name: np.array([person[name] for person in people], object) for name in CATEGORIES}
    features["numbers"] = np.array([[person[name] for name in NUMBERS] for person in people], np.float32)
    return features, np.array([person["income"] for person in people], np.float32)


def make_model(features: dict[str, np.ndarray]) -> keras.Model:
    """It takes the categories as text, so that the saved model needs no code to prepare them."""
    inputs = {name: keras.Input([], dtype="string", name=name) for name in CATEGORIES}
    inputs["numbers"] = keras.Input([len(NUMBERS)], name="numbers")
    numbers = features["numbers"]
    parts = [keras.layers.Normalization(mean=numbers.mean(0), variance=numbers.var(0))(inputs["numbers"])]
    for name in CATEGORIES:
        lookup = keras.layers.StringLookup(vocabulary=sorted(set(features[name])))
        parts.append(keras.layers.Embedding(lookup.vocabulary_size(), EMBEDDING_WIDTH)(lookup(inputs[name])))
    hidden = keras.layers.Dense(64, "relu")(keras.layers.Concatenate()(parts))
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(keras.layers.Dropout(0.1)(hidden)))
    model.compile(keras.optimizers.Adam(0.003), "binary_crossentropy", metrics=["accuracy"])
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description="A Keras model of the census data, driven by TF_CONFIG.")
    parser.add_argument("data", type=Path, help="the path of adult.data")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--save", type=Path, metavar="FILE.keras", help="where the chief saves the model")
    options = parser.parse_args()
    if options.save and options.save.suffix != ".keras":
        parser.error("--save needs a name that ends with .keras")

    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    strategy = choose_strategy(resolver)
    people = read_people(options.data)
    split = len(people) * 4 // 5
    x, y = columns_of(people[:split])
    with strategy.scope():
        model = make_model(x)
    slower = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.7 if epoch else rate)
    model.fit(x, y, batch_size=BATCH, epochs=options.epochs, callbacks=[slower], verbose=2)
    scores = model.evaluate(*columns_of(people[split:]), batch_size=BATCH, verbose=0, return_dict=True)
    if strategy.extended.should_checkpoint:  # the chief
        print(f"Accuracy on the last {len(people) - split:,} rows: {scores['accuracy']:.4f}")
        if options.save:
            model.save(options.save)


if __name__ == "__main__":
    main()
