"""Keeps freed memory while the process works, and gives it back when the process is idle.

gRPC receives a tensor into thousands of fresh buffers. glibc returns them to the system after each transfer, so
the next one pays a page fault for every 4 kB, which can take longer than the transfer itself.
"""

import ctypes
import functools
import os
import platform
import sys
import time

from .._util import settings, threads
from . import capacity

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX, _ARENA_MAX = -1, -2, -4, -8  # from malloc.h
_NEVER = -1
_THREAD_HEAP_BYTES = 64 << 20
_SMALLEST_BLOCK, _GAP_BLOCKS = 24, 30_000  # the imports leave about 2,000 gaps, of 600 kB in all
_PERIOD = 2.0
_IDLE_SHARE = 0.05  # of one core
_SCARCE_SHARE = 0.1  # of the host's memory
# A container's limit is usually far smaller than its host, so it fills sooner; and passing it kills a task at once.
_LIMITED_SHARE = 0.3
_CHECKS_A_PERIOD = 8
_FRAGMENTED_BYTES = 256 << 20


class _HeapFigures(ctypes.Structure):
    """glibc's ``struct mallinfo``. Its counts wrap at 4 GB, but glibc before 2.33 has no wider one."""

    _fields_ = (("others", ctypes.c_uint * 8), ("free_bytes", ctypes.c_uint), ("top", ctypes.c_uint))


def tune_program() -> None:
    """Tunes a task or the controller. Call it before a second thread starts, whose arena later threads would share."""
    if settings.allocator() != "off" and _is_stock_glibc():
        # Else oneDNN's builds keep large tensors in a pool of their own, which never shrinks.
        os.putenv("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", os.environ.get("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1"))
        # With more arenas, each keeps its own peak, and none but the first holds a block of over 64 MB.
        _keep_freed_memory((_ARENA_MAX, 1))


def tune_notebook() -> None:
    """Tunes the notebook's own process, if the user asked for that."""
    if settings.allocator() == "all" and _is_stock_glibc():
        # The threads here have their arenas already. This much padding keeps their empty heaps from being unmapped.
        _keep_freed_memory((_TOP_PAD, _THREAD_HEAP_BYTES))


def fill_gaps() -> None:
    """Uses up the gaps in the fork server's heap. Else each task fills them, and copies a shared page for each."""
    if _is_stock_glibc():
        allocate = ctypes.CDLL(None).malloc
        for _ in range(_GAP_BLOCKS):
            allocate(_SMALLEST_BLOCK)


def _is_stock_glibc() -> bool:
    """Whether the allocator is glibc's, and the user has not tuned it."""
    tuned = any(name.startswith("MALLOC_") for name in os.environ)
    chosen = "malloc" in os.environ.get("LD_PRELOAD", "") + os.environ.get("GLIBC_TUNABLES", "")
    return not tuned and not chosen and platform.libc_ver()[0] == "glibc"


@functools.cache
def _keep_freed_memory(extra: tuple[int, int]) -> None:
    libc = ctypes.CDLL(None)
    for option, value in (extra, (_MMAP_MAX, 0), (_TRIM_THRESHOLD, _NEVER)):
        libc.mallopt(option, value)
    threads.spawn("allocator", _give_back_when_idle, libc)


def _give_back_when_idle(libc: ctypes.CDLL) -> None:
    libc.sbrk.restype, libc.mallinfo.restype = ctypes.c_size_t, _HeapFigures
    end = libc.sbrk(ctypes.c_ssize_t(0))
    while True:
        before, is_limited = time.process_time(), bool(capacity.memory_limits()[1:])
        for check in range(_CHECKS_A_PERIOD):
            time.sleep(_PERIOD / _CHECKS_A_PERIOD)
            former_end, end = end, libc.sbrk(ctypes.c_ssize_t(0))
            is_fragmented = end > former_end and _is_fragmented_by_profiler(libc)
            if is_fragmented or ((is_limited or not check) and _memory_is_scarce()):
                libc.malloc_trim(ctypes.c_size_t(0))
        if time.process_time() - before < _IDLE_SHARE * _PERIOD:
            libc.malloc_trim(ctypes.c_size_t(0))


def _is_fragmented_by_profiler(libc: ctypes.CDLL) -> bool:
    """Whether a profiler records, while much of the heap is free.

    An aligned block needs a gap a little larger than itself. The profiler's records fill the spare ends, so that no
    tensor fits where the last one was, and the heap grows for as long as the profile lasts.
    """
    if "tensorflow" not in sys.modules or libc.mallinfo().free_bytes < _FRAGMENTED_BYTES:
        return False
    from .._tf.context import may_be_profiled

    return may_be_profiled()


def _memory_is_scarce() -> bool:
    (host_free, host_size), *limits = capacity.memory_limits()
    return host_free < _SCARCE_SHARE * host_size or any(free < _LIMITED_SHARE * size for free, size in limits)
