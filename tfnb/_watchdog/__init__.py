"""The watchdog: a small process that frees a hung kernel, and ends everything when the kernel dies."""
