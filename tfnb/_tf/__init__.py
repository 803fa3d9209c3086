"""Every private TensorFlow API that tfnb touches. The tests in tests/tf_contract hold each to its behaviour.

Importing any module here imports TensorFlow.
"""
