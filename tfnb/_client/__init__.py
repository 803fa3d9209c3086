"""This process as a TensorFlow client: attaching to tasks, and outliving them."""
