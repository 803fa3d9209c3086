"""What the tests of the placement debugger share."""

import textwrap

NAMES = """
import keras
W0, W1, PS, PS1 = "/job:worker/task:0", "/job:worker/task:1", "/job:ps/task:0", "/job:ps/task:1"
with tf.device(PS):
    w = tf.Variable(tf.ones([784, 10]))
x = tf.ones([8, 784])
"""
W = 784 * 10 * 4
X = 8 * 784 * 4


class Traced:
    """A report, brought out of the kernel. The first line of `code` is line 2 of its cell."""

    def __init__(self, kernel, code, error=None):
        source = "%%tfplacement -o report\n" + textwrap.dedent(code).strip("\n")
        self.cell = kernel.fail(source, error) if error else kernel.run(source)
        self.ops, self.transfers, self.findings, self.unseen = kernel.value(
            "[[(o.type, o.task, o.line) for o in report.ops], "
            "[(t.source, t.destination, t.nbytes, t.line) for t in report.transfers], "
            "[(f.kind, f.line, f'{f.message} {f.fix}') for f in report.findings], ' '.join(report.unseen)]"
        )
        assert "tfnb failed" not in self.unseen and "did not reveal" not in self.unseen, self.unseen

    @property
    def kinds(self):
        return [(kind, line) for kind, line, _ in self.findings]

    @property
    def advice(self):
        return self.findings[0][2]
