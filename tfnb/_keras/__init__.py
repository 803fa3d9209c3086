"""The repair of Keras 3 under MultiWorkerMirroredStrategy and ParameterServerStrategy. docs/keras.md describes it."""
