"""tfnb.parse_tf_config, beside TensorFlow's resolver."""

import json

from ..support.tf_config import CONFIG, fields

ACCEPTED_BY_TENSORFLOW = [
    CONFIG,
    {},
    {"cluster": {}},
    {"task": {"type": "worker", "index": 0}},
    {"custom": {"note": 1}},
    {"cluster": {"worker": ["a:1"], "ps": []}, "task": {}},
    {"cluster": {"worker": ["a:1"]}, "task": {"type": "worker"}},
    {"cluster": {"worker": ["a:1"]}, "task": {"index": 0}},
    {"cluster": {"worker": ["a:0", "a:0"]}, "task": {"type": "worker", "index": " 1 "}, "rpc_layer": "grpc+verbs"},
    {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 1.0}, "session_master": "c:1"},
    {"cluster": {"7": ["grpc://a:1"]}, "task": {"type": 7, "index": 0}},
    {"cluster": {"master": ["a:1"]}, "task": {"type": "evaluator", "index": 2, "trial": 1}, "environment": "cloud"},
]


def test_it_agrees_with_tensorflows_resolver(shared_kernel):
    shared_kernel.run("""
        def resolved(text):
            with __import__("unittest.mock").mock.patch.dict(os.environ, TF_CONFIG=text):
                resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
                spec = resolver.cluster_spec()
                jobs = {job: {int(i): spec.task_address(job, i) for i in spec.task_indices(job)} for job in spec.jobs}
                return [jobs, resolver.task_type, resolver.task_id, resolver.rpc_layer]
    """)
    for text in map(json.dumps, ACCEPTED_BY_TENSORFLOW):
        assert fields(text) == shared_kernel.value(f"resolved({text!r})"), text
