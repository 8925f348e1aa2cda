"""Starts programs as forks of a process that has imported their modules, which takes seconds.

Run as a script, this file is that process. A program ends when the connection that asked for it
closes, so none outlives a parent that is killed.
"""

import contextlib
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

_MESSAGE_BYTES = 2**16


@contextlib.contextmanager
def launcher(modules: Sequence[str], environment: Mapping[str, str]) -> Iterator[socket.socket]:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, *modules],
            env=environment,
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    with process, ours:
        yield ours
        process.kill()


class Program:
    """`command` is a module and its arguments. The launcher sends its id, and then its status."""

    def __init__(self, launcher: socket.socket, command: Sequence[str], log: IO[bytes]) -> None:
        self.connection, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._status: int | None = None
        with theirs:
            socket.send_fds(
                launcher, [json.dumps(command).encode()], [theirs.fileno(), log.fileno()]
            )
        self.pid = int(self.connection.recv(_MESSAGE_BYTES))

    def wait(self, seconds: float | None = None) -> int | None:
        """Its exit status, or None if it is still running."""
        if self._status is None and select.select([self.connection], [], [], seconds)[0]:
            self._status = int(self.connection.recv(_MESSAGE_BYTES))
        return self._status

    def kill(self) -> None:
        self.connection.shutdown(socket.SHUT_WR)
        self.wait()


def _serve(requests: socket.socket) -> tuple[list[str], int]:
    """Returns in each fork, with its command and its log."""
    programs: list[tuple[int, int, int]] = []  # an id, a connection, and a pipe that it keeps open
    while True:
        watched = [fd for program in programs for fd in program[1:]]
        ready = select.select([requests.fileno(), *watched], [], [])[0]
        for pid, connection, pipe in [each for each in programs if {*each[1:]} & {*ready}]:
            programs.remove((pid, connection, pipe))
            os.kill(pid, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            with contextlib.suppress(OSError):
                os.write(connection, str(status).encode())
            os.close(connection)
            os.close(pipe)
        if requests.fileno() in ready:
            command, fds, *_ = socket.recv_fds(requests, _MESSAGE_BYTES, 2)
            if not command:
                for pid, *_ in programs:
                    os.kill(pid, signal.SIGKILL)
                os._exit(0)
            (connection, log), (pipe, kept) = fds, os.pipe()
            if not (pid := os.fork()):
                return json.loads(command), log
            os.close(kept)
            os.close(log)
            os.write(connection, str(pid).encode())
            programs.append((pid, connection, pipe))


if __name__ == "__main__":
    for module in sys.argv[1:]:
        with contextlib.suppress(Exception):  # The program will fail alike, and has a log.
            importlib.import_module(module)
            del sys.modules[module]  # Else runpy warns. What it imports stays.
    sys.argv, output = _serve(socket.socket(fileno=os.dup(0)))
    os.dup2(output, 1)
    os.dup2(output, 2)
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
