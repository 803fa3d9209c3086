"""Measuring a cluster: timelines and transfer rates, as plain data."""
