"""A small process that frees a hung kernel, and ends everything when the kernel dies. No TensorFlow."""
