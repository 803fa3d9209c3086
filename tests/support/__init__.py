"""What the tests share. No module here imports a test module."""
