"""What runs inside a task, and the formats that it shares with the notebook."""
