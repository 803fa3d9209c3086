"""Ports and sockets, and who may connect to them."""
