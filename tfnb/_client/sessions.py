"""Keeps TF1 sessions from hanging: one whose master is gone retries for ever in run, close and __del__."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from .._launch.instance import Incarnation
from .._net import sockets
from .._tf import sessions
from .._util import threads
from .annotator import ErrorAnnotator
from .detours import SessionProxies

# A session retries a broken call ten times, and gRPC waits up to a second before it reconnects.
_RETRIES = 12
_RECONNECT_TIMEOUT = 3


class Sessions:
    def __init__(self, masters: Mapping[str, Incarnation], annotator: ErrorAnnotator) -> None:
        self._masters = masters  # the newest life at each address; former clusters' too
        self._annotator = annotator
        self._calls: dict[object, Incarnation] = {}
        self.proxies = SessionProxies()
        sessions.wrap_master_calls(self._calling, self._master_is_gone)
        sessions.reroute_masters(self._route)

    def free_stranded_calls(self) -> None:
        """Answers on each dead master's port, with an error that is not retried, until its calls return."""
        stranded = {instance for instance in self._calls.copy().values() if instance.exit_reason}
        if not stranded:
            return
        import grpc

        with ThreadPoolExecutor(1) as pool:
            stand_in = grpc.server(pool)
            for instance in stranded:
                with contextlib.suppress(RuntimeError):  # something else answers there already
                    stand_in.add_insecure_port(self.proxies.close(instance.address))
            stand_in.start()
            threads.wait_until(lambda: stranded.isdisjoint(self._calls.copy().values()), _RECONNECT_TIMEOUT)
            stand_in.stop(grace=None).wait()

    def outlast_retries(self, cut: Callable[[], None]) -> None:
        """Cuts again and again, until the calls that are now under way give up."""
        calls = set(self._calls.copy())
        for _ in range(_RETRIES):
            if threads.wait_until(lambda: calls.isdisjoint(self._calls.copy()), 0.04):
                return
            cut()

    def _master(self, target: str) -> Incarnation | None:
        return self._masters.get(sockets.canonical(target))

    def _route(self, target: str) -> str:
        master = self._master(target)
        detour = master and target.startswith("grpc://") and self.proxies.open(master)
        return f"grpc://{detour}" if detour else target

    def _master_is_gone(self, target: str) -> bool:
        master = self._master(target)
        return bool(master and master.exit_reason and not sockets.is_listening(master.address))

    @contextlib.contextmanager
    def _calling(self, target: str) -> Iterator[None]:
        master = self._master(target)
        if master is None:
            yield
            return
        call = object()
        try:
            self._calls[call] = master
            if self._master_is_gone(target):
                time.sleep(0.1)  # MonitoredTrainingSession retries this error with no pause of its own
                raise _unavailable(master)
            self.proxies.open(master)  # it may have been closed when an earlier life ended
            yield
        except tf.errors.OpError as error:
            if master.exit_reason and isinstance(error, tf.errors.UnimplementedError):
                raise _unavailable(master) from None
            self._annotator.explain(error, [])
            raise
        finally:
            self._calls.pop(call, None)


def _unavailable(master: Incarnation) -> Exception:
    message = f"tfnb: This session's master, {master.name}, {master.exit_reason}.\n{master.fix_hint}".rstrip()
    return tf.errors.UnavailableError(None, None, message)
