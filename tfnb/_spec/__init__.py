"""Shapes, task names, device strings, options and commands: pure values, with no TensorFlow."""
