"""The version. Every host of a cluster must have the same."""

__version__ = "0.2.0"
