"""Shapes, task names, device strings and options: pure values, with no TensorFlow."""
