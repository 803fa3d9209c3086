"""A TF_CONFIG, and what tfnb reads from one."""

from tfnb import parse_tf_config

CONFIG = {
    "cluster": {"chief": ["zürich:1"], "worker": {"4": "[::1]:2", "2": "b.example:3"}},
    "task": {"type": "worker", "index": 4},
}


def fields(source):
    config = parse_tf_config(source)
    return [config.jobs, config.task_type, config.task_id, config.rpc_layer]
