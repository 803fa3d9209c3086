"""The environment of tasks, and the part of it that must be in place before TensorFlow is imported."""

import os
from collections.abc import Mapping

from .._net import sockets

_READ_AT_IMPORT = (
    *("TF_", "KERAS_", "XLA_", "CUDA_", "GRPC_", "AUTOGRAPH_", "PROTOCOL_BUFFERS_", "NPY_", "MPL"),
    *("OMP_", "KMP_", "MKL_", "OPENBLAS_", "ONEDNN_", "DNNL_"),
    *("PYTHON", "LD_", "DYLD_", "MALLOC_", "GLIBC_TUNABLES", "LANG", "LC_", "TZ"),
)
# TensorFlow and its dependencies set these themselves, or read them later.
_HARMLESS = (
    *("TF_CONFIG", "TF_FORCE_GPU_ALLOW_GROWTH", "KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK"),
    *("TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE", "TF_PS_DISABLE_ASYNC_EXECUTOR_GLOBALLY"),
)


def for_tasks(extra: Mapping[str, str]) -> dict[str, str]:
    environment = {
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # tasks on one host share its GPUs
        **os.environ,
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        **extra,
    }
    environment.pop("JPY_PARENT_PID", None)
    return environment | sockets.proxy_bypass(environment)


def is_read_at_import(name: str) -> bool:
    return name.startswith(_READ_AT_IMPORT) and name not in _HARMLESS


def read_at_import(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that TensorFlow's import reads. Tasks that differ in them can't be forked from one process."""
    return {name: value for name, value in environment.items() if is_read_at_import(name)}
