"""This process as TensorFlow's client: attaching to tasks, and carrying on when they die."""
