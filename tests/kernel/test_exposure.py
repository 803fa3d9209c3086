"""The warning on a platform that can't confine ports."""


def test_start_warns_where_ports_cannot_be_confined(new_kernel):
    kernel = new_kernel()
    cell = kernel.run("import socket\ndel socket.SO_BINDTODEVICE  # as on macOS\n%load_ext tfnb\n%tfcluster start 1")
    assert "can't keep TensorFlow's ports to this host" in cell.stderr
