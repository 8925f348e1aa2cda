"""One `vllm serve`, as the test sees it: its processes, what they tell, and where they are held."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
import select
import shutil
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import psutil

from gen.rig import environment
from gen.rig.clock import Clock
from gen.rig.errors import RigError
from gen.rig.remote import PATIENCE_SECONDS, Link, Peer
from gen.rig.serve import launch
from gen.rig.serve.inside.channel import ADDRESS

T = TypeVar("T")
_LOG_LINES = 20
_LONGEST_FOLDER = 70  # A socket's path has 107 bytes, and vLLM names each with a UUID.
_START_SECONDS = 600  # On a GPU each process imports vLLM, and Triton compiles its kernels.
_SHARED = "/dev/shm/psm_", "/dev/shm/sem.mp-"  # Only spawned processes have the second.
_ERROR = re.compile(r"^(?!.* WARNING )(.*[])] )?[\w.]*(Error|Exception)\b")
_running: list[Server] = []  # One may need the test's answer while the test waits for another.


@dataclass(eq=False)
class Event:
    """What a thread has told. If it is a gate, the thread waits until that is opened."""

    name: str
    content: Any
    process: Process
    gate: Link | None

    def open(self, answer: Any = None) -> None:
        if self.gate:
            self.process.set_clock(self.gate)
            self.gate.send("returned", answer)


class Process(Peer):
    def __init__(self, server: Server, role: str) -> None:
        super().__init__()
        self.server, self.role = server, role
        self.links: list[Link] = []  # The first takes calls, and the last is for the next call.
        self._time: float | None = None

    @property
    def rank(self) -> int:
        return int(self.role.removeprefix("worker "))

    def call(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        try:
            self.set_clock(self.links[-1])
            return self.links[-1].ask("call", function, args, keywords)
        except (EOFError, ConnectionError):
            raise self.server.failure(f"has lost its {self.role} process") from None

    def on_message(self, link: Link, kind: str, *content: Any) -> None:
        if kind == "event":
            name, told, is_gate = content
            self.server.events.append(Event(name, told, self, link if is_gate else None))
            return
        if kind == "question":
            content = self.server.handlers[content[0]], (self, *content[1]), {}
        self.links.append(link)
        try:
            link.serve(*content)
        finally:
            self.links.pop()

    def set_clock(self, link: Link) -> None:
        if self._time != (now := self.server.clock.now):
            link.send("time", now)
            self._time = now


class Server:
    """It starts in the background. `stand_ins` name functions that it calls first."""

    def __init__(
        self, name: str, arguments: list[str], variables: dict[str, str], stand_ins: list[str]
    ) -> None:
        self.name, self.clock = name, Clock()
        self.events: list[Event] = []  # that have not been taken
        self.handlers: dict[str, Callable[..., Any]] = {}  # Each is given the process that asks.
        self.kept: dict[str, Any] = {}  # what a transport keeps of it from one test to the next
        self.port, self.side_channel_port = environment.free_port(), environment.free_port()
        self._processes: dict[str, Process] = {}
        self._links: dict[int, Link] = {}
        self._folder = Path(tempfile.mkdtemp(prefix="kvspec-"))  # No other user can enter it.
        if len(os.fsencode(self._folder)) > _LONGEST_FOLDER:
            self._folder.rmdir()
            raise RigError(f"{self._folder} is too long a path for sockets: set a shorter TMPDIR")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(address := str(self._folder / "channel"))
        self._listener.listen()
        variables = variables | {
            ADDRESS: address,
            "TMPDIR": str(self._folder),
            "VLLM_RPC_BASE_PATH": str(self._folder),
            "VLLM_NIXL_SIDE_CHANNEL_PORT": str(self.side_channel_port),
        }
        arguments = [*arguments, "--host", environment.LOOPBACK, "--port", str(self.port)]
        self._log = self._folder / "log"
        self._log.touch()
        self._first = launch.start(arguments, variables, stand_ins, self._log)
        _running.append(self)

    @property
    def log(self) -> str:
        return self._log.read_text("utf-8", "replace")

    def failure(self, what: str) -> RigError:
        """The cause comes long before the end of the log, since each process adds a traceback."""
        lines = self.log.splitlines()
        causes = [n for n, line in enumerate(lines) if _ERROR.search(line)]
        end = causes[0] + 1 if causes else len(lines)
        shown = lines[max(0, end - _LOG_LINES) : end]
        return RigError("\n".join([f"the server of {self.name} {what}. From its log:", *shown]))

    def wait_until_up(self) -> None:
        self.wait(lambda: self.find("listening"), "listening", _START_SECONDS)
        self.take("listening")
        self._unlink_shared_memory()

    def find(self, *names: str, of: Process | None = None) -> list[Event]:
        return [each for each in self.events if each.name in names and of in (None, each.process)]

    def take(self, *names: str, of: Process | None = None) -> Event:
        """The oldest event with one of these names, once there is one."""
        event = self.wait(lambda: self.find(*names, of=of), names[0])[0]
        self.events.remove(event)
        return event

    def wait(self, condition: Callable[[], T], what: str, seconds: int = PATIENCE_SECONDS) -> T:
        """Answer all servers until the condition holds."""
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            watched = {fd: server for server in _running for fd in server._descriptors()}
            poll = select.poll()
            for descriptor in watched:
                poll.register(descriptor, select.POLLIN)
            if not (ready := poll.poll(max(0, deadline - time.monotonic()) * 1000)):
                raise self.failure(f"did not come to `{what}` in {seconds} s")
            watched[ready[0][0]]._read(ready[0][0])  # Serving one may empty the others.
        return result

    def post(self, path: str, body: Any = None) -> http.client.HTTPConnection:
        """Send a request, and leave its response unread."""
        client = http.client.HTTPConnection(environment.LOOPBACK, self.port, PATIENCE_SECONDS)
        client.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        return client

    def close(self) -> None:
        """A held server cannot shut down by itself."""
        if self not in _running:
            return
        _running.remove(self)
        self._unlink_shared_memory()
        processes = self._family()
        for kill in (os.killpg, os.kill):  # It may not have its group yet.
            with contextlib.suppress(ProcessLookupError):
                kill(self._first.pid or 0, signal.SIGKILL)
        self._first.join()
        for each in processes:  # A zombie has no ports.
            with contextlib.suppress(psutil.NoSuchProcess):
                while each.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.005)
        for link in self._links.values():
            link.connection.close()
        self._listener.close()
        shutil.rmtree(self._folder)

    def _descriptors(self) -> list[int]:
        return [*self._links, self._listener.fileno(), self._first.sentinel]

    def _read(self, descriptor: int) -> None:
        if descriptor == self._first.sentinel:
            raise self.failure(f"has ended with the status {self._first.exitcode}")
        if descriptor == self._listener.fileno():
            connection = Connection(self._listener.accept()[0].detach())
            role, takes_calls = connection.recv()
            process = self._processes.setdefault(role, Process(self, role))
            link = self._links[connection.fileno()] = Link(connection, process, PATIENCE_SECONDS)
            if takes_calls:
                process.links.insert(0, link)
            return
        link = self._links[descriptor]
        try:
            message = link.receive()
        except (EOFError, ConnectionError):  # A thread has ended. If its process has, all will.
            self._links.pop(descriptor).connection.close()
            return
        link.peer.on_message(link, *message)

    def _family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            first = psutil.Process(self._first.pid)
            return [first, *first.children(recursive=True)]
        return []

    def _unlink_shared_memory(self) -> None:
        """Then none is left, even if pytest is killed."""
        for process in self._family():
            with contextlib.suppress(OSError):
                for line in Path(f"/proc/{process.pid}/maps").read_text("utf-8").splitlines():
                    if (path := line.split(maxsplit=5)[-1]).startswith(_SHARED):
                        Path(path).unlink(missing_ok=True)
