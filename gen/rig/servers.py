"""Starts the servers that connectors need, on loopback."""

import atexit
import contextlib
import ctypes
import functools
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar, cast

from gen.rig.contract.clocks import monotonic, sleep
from gen.rig.environment import LOOPBACK
from gen.rig.errors import RigError

T = TypeVar("T")
_START_SECONDS = 60
_PR_SET_PDEATHSIG = 1
_running = contextlib.ExitStack()
atexit.register(_running.close)


def shared(server: Callable[[], contextlib.AbstractContextManager[T]]) -> T:
    """Enter this context the first time, and keep it for every later test of the process."""
    return cast("T", _enter(server))


@functools.cache
def _enter(server: Callable[[], contextlib.AbstractContextManager[object]]) -> object:
    return _running.enter_context(server())


@contextlib.contextmanager
def process(command: Sequence[str], port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Run a server, once it listens on this port. It dies with this process, however that ends."""
    die_with_us = functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL))
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, preexec_fn=die_with_us) as server,
    ):
        try:
            deadline = monotonic() + _START_SECONDS
            while not _is_listening(port):
                if server.poll() is not None or monotonic() > deadline:
                    log.seek(0)
                    said = log.read()[-1000:].decode(errors="replace")
                    raise RigError(f"{command[0]} does not listen on port {port}: {said}")
                sleep(0.01)
            yield server
        finally:
            server.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
