"""Tests that start no kernel and no cluster."""
