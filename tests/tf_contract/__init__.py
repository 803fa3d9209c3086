"""Tests of the private TensorFlow APIs that tfnb relies on."""
