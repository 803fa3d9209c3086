"""Estimates of training on other clusters, from a profile of its step. docs/forecast.md explains the model."""
