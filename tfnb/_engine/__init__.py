"""What runs inside a task and the controller, and the messages that they exchange with the notebook."""
