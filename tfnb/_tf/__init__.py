"""Every private TensorFlow API that tfnb touches. tests/test_tfcompat.py holds each to its behaviour.

Importing any module here imports TensorFlow.
"""
