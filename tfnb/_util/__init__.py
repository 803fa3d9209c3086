"""Small modules that every other part may use. None imports TensorFlow."""
