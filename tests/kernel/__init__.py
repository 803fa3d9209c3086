"""Tests that run real kernels and local clusters."""
