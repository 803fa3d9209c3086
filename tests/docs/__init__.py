"""Tests that run the manual's examples, the lessons and the benchmark command."""
