"""LMCache's real MP server, as a child process on loopback."""

import contextlib
import http.client
import json
import os
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from gen.rig import servers
from gen.rig.adapters.lmcache_mp.launcher import Program, launcher
from gen.rig.environment import LOOPBACK, device, free_port
from gen.rig.errors import RigError

MODULE = "lmcache.v1.multiprocess.http_server"
START_SECONDS = 180.0
PATIENCE_SECONDS = 60.0
_POLL_SECONDS = 0.01
_LOG_LINES = 40


@dataclass(frozen=True)
class Status:
    chunks: int
    unfinished_writes: int
    locked_chunks: int  # however many readers each has
    prefetch_jobs: int
    sessions: int


def _launcher() -> contextlib.AbstractContextManager[socket.socket]:
    """Importing LMCache on a GPU starts CUDA, which a fork cannot use."""
    with_full_log = {k: v for k, v in os.environ.items() if k != "LMCACHE_LOG_LEVEL"}
    return launcher([MODULE] * (device() == "cpu"), with_full_log)


class Server(contextlib.ExitStack):
    def __init__(self, chunk_tokens: int, lock_ttl_seconds: int, options: Sequence[str]) -> None:
        super().__init__()
        self.lock_ttl_seconds = lock_ttl_seconds
        self.port = self.http_port = free_port()
        while self.http_port == self.port:
            self.http_port = free_port()
        arguments = [
            f"--host={LOOPBACK}",
            f"--port={self.port}",
            f"--http-host={LOOPBACK}",
            f"--http-port={self.http_port}",
            f"--chunk-size={chunk_tokens}",
            f"--l1-read-ttl-seconds={lock_ttl_seconds}",
            "--l1-size-gb=0.05",
            "--no-l1-use-lazy",
            "--eviction-policy=LRU",
            "--disable-observability",
            *options,
        ]
        with contextlib.ExitStack() as starting:
            folder = starting.enter_context(tempfile.TemporaryDirectory(prefix="kvspec-"))
            self._log = Path(folder, "server.log")
            with self._log.open("wb") as log:
                self.process = Program(servers.shared(_launcher), [MODULE, *arguments], log)
            starting.enter_context(self.process.connection)
            starting.callback(self.process.kill)  # It keeps nothing that needs an orderly end.
            self.wait_until(lambda: self._ask() is not None, "start", START_SECONDS)
            self.push(starting.pop_all())

    @property
    def status(self) -> Status:
        return self._ask() or self.fail("did not answer for its status")

    @property
    def is_alive(self) -> bool:
        return self.process.wait(0) is None

    def check_alive(self) -> None:
        if not self.is_alive:
            self.fail("died")

    def comes_true(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            self.check_alive()
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def wait_until(
        self, condition: Callable[[], bool], what: str, seconds: float = PATIENCE_SECONDS
    ) -> None:
        if not self.comes_true(condition, seconds):
            self.fail(f"did not {what} in {seconds:g} s")

    def fail(self, what: str) -> NoReturn:
        if (status := self.process.wait(1)) is not None:  # Its sockets close before it ends.
            what = f"exited with status {status}"
        lines = self._log.read_text(errors="replace").splitlines()
        log = [line for line in lines if "GET /status" not in line][-_LOG_LINES:]
        raise RigError("\n".join([f"LMCache's server {what}. Its log ends:", *log]))

    def _ask(self) -> Status | None:
        # Not urllib, which would go through a proxy if the environment names one.
        connection = http.client.HTTPConnection(LOOPBACK, self.http_port, timeout=PATIENCE_SECONDS)
        try:
            connection.request("GET", "/status")
            answer = connection.getresponse().read()
        except (OSError, http.client.HTTPException):
            return None
        finally:
            connection.close()
        try:
            report = json.loads(answer)
            memory = report["storage_manager"]["l1_manager"]
            return Status(
                chunks=memory["total_object_count"],
                unfinished_writes=memory["write_locked_count"],
                locked_chunks=memory["read_locked_count"],
                prefetch_jobs=report["active_prefetch_jobs"],
                sessions=report["active_sessions"],
            )
        except (KeyError, TypeError, ValueError) as error:
            self.fail(f"has a status that the rig cannot read ({error!r})")
