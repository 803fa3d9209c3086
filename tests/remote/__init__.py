"""Tests on other hosts, which are namespaces of this machine. They need root."""
