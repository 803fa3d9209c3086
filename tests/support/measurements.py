"""A check of the measuring magics, for clusters of every kind, and the bytes that sockets have received."""

RECEIVED = """
def received():
    import os, socket, struct
    total = 0
    for name in os.listdir("/proc/self/fd"):
        if os.path.exists(path := f"/proc/self/fd/{name}") and os.readlink(path).startswith("socket"):
            with socket.socket(fileno=os.dup(int(name))) as s:
                if s.family in (socket.AF_INET, socket.AF_INET6):  # tcp_info.tcpi_bytes_received
                    total += struct.unpack_from("Q", s.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256), 128)[0]
    return total
def everyone_received():
    return tfnb.current().run(received, on="all") | {"notebook": received()}
"""


def check_measurements(nb, worker):
    nb.run("%%tfdevice ps:0\nw = tf.Variable(tf.ones([100, 100]))")
    nb.run(f"%%tfplacement -o report\nwith tfnb.device({worker!r}): y = w @ w")
    assert ("ps:0", worker) in nb.value("[(move.source, move.destination) for move in report.transfers]")
    assert "40" in nb.run("%tfvars").text
    text = nb.run(f"%%tfprofile\nwith tfnb.device({worker!r}): (w @ w).numpy()").text
    assert worker in text and "Left out" not in text
    nb.run(f"rates = tfnb.bench({worker!r}, 'ps:0', sizes=[0.1], rounds=1)")
    assert nb.value("bool(rates.rows[0].distributed > 0)")
