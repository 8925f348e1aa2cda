"""The real ZMQ sockets between D and P. Pulls, and optionally answers, wait for the test.

Heartbeats, and what a reader says of its reads, arrive at once.
"""

import asyncio
import contextlib
import itertools
import os
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import zmq.asyncio
from zmq import constants

from gen.rig.adapters.mooncake.loops import Loops
from gen.rig.errors import RigError
from gen.rig.vllm.internals import rebind

Observer = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class HeldMessage:
    request_ids: list[str]
    deliver: Callable[[], object]
    identity: bytes  # of its connection


@dataclass
class Connection:
    """D opens one for each pull message, and closes it when it stops waiting."""

    request_ids: list[str] = field(default_factory=list)
    held_answers: list[HeldMessage] = field(default_factory=list)
    is_monitored: bool = False
    descriptor: int = -1  # of P's end
    unread: int = 0  # answers that are on their way to D
    is_receiving: bool = False  # D is not while it reads P's blocks.


class SideChannel:
    def __init__(
        self, loops: Loops, on_pull: Observer, on_answer: Observer, holds_answers: bool
    ) -> None:
        self.loops, self.on_pull, self.on_answer = loops, on_pull, on_answer
        self.holds_answers = holds_answers
        self.held_pulls: list[HeldMessage] = []
        self.connections: dict[bytes, Connection] = {}  # the open ones, by ZMQ identity
        self._serial = itertools.count()

    def install(self, stack: contextlib.ExitStack, modules: list[Any]) -> None:
        channel, make_zmq_socket = self, modules[0].make_zmq_socket

        class Context(zmq.asyncio.Context):
            def socket(self, socket_type: int, *args: Any, **keywords: Any) -> Any:
                real = super().socket(socket_type, *args, **keywords)
                real.setsockopt(constants.LINGER, 0)
                return _Listener(real, channel) if socket_type == constants.ROUTER else real

        @contextlib.contextmanager
        def connect(*args: Any, **keywords: Any) -> Iterator[_Puller]:
            identity = b"pull-%d" % next(self._serial)
            self.connections[identity] = Connection()
            try:
                with make_zmq_socket(*args, identity=identity, **keywords) as real:
                    yield _Puller(real, self, identity)
            finally:
                with self.changing(identity):
                    del self.connections[identity]

        rebind(stack, zmq.asyncio.__name__, "Context", Context)
        for module in modules:
            rebind(stack, module.__name__, "make_zmq_socket", connect)

    @contextlib.contextmanager
    def changing(self, identity: bytes) -> Iterator[None]:
        """The loops are not quiet while D waits for an answer that is on its way."""
        with self.loops.changing():
            yield
            if (answer := ("answer", identity)) in self.loops.in_transit:
                self.loops.in_transit.remove(answer)
            if (each := self.connections.get(identity)) and each.unread and each.is_receiving:
                self.loops.in_transit.append(answer)

    def deliver_pull(self) -> None:
        self.held_pulls.pop(0).deliver()
        self.loops.run_until_quiet()

    def deliver_answers(self) -> None:
        """Deliver the held answers. Like ZMQ, it drops those of a connection that D has closed."""
        for identity, connection in list(self.connections.items()):
            while connection.held_answers and identity in self.connections:
                connection.held_answers.pop(0).deliver()
                self.loops.run_until_quiet()

    def disconnect(self, identity: bytes) -> None:
        """Shut the TCP connection down at P's end, and return once D has closed its socket."""
        connection = self.connections[identity]
        if not connection.is_monitored:
            raise RigError("on this release D does not notice a lost connection")
        self.expect_answer(identity)
        with socket.socket(fileno=os.dup(connection.descriptor)) as tcp:
            tcp.shutdown(socket.SHUT_RDWR)
        self.loops.run_until_quiet()

    def expect_answer(self, identity: bytes) -> None:
        with self.changing(identity):
            if identity in self.connections:
                self.connections[identity].unread += 1


def _pull_in(data: bytes) -> dict[str, Any]:
    """For each request that the message asks for, its transfer id and whether it needs any KV."""
    message = msgspec.msgpack.decode(data)
    writes = message.get("req_blocks", {}).items()
    return message.get("reqs") or {key: (each, any(blocks)) for key, (each, blocks) in writes}


class _Socket:
    def __init__(self, real: Any, channel: SideChannel) -> None:
        self._real, self._channel, self._loops = real, channel, channel.loops

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _Puller(_Socket):
    """D's end of one connection."""

    def __init__(self, real: Any, channel: SideChannel, identity: bytes) -> None:
        super().__init__(real, channel)
        self._identity, self._connection = identity, channel.connections[identity]

    def get_monitor_socket(self, events: int) -> Any:
        self._connection.is_monitored = True
        return self._real.get_monitor_socket(events)

    async def send(self, data: bytes) -> None:
        if pull := _pull_in(data):
            self._connection.request_ids = list(pull)
            self._channel.on_pull(pull)
        with self._loops.changing():
            self._loops.in_transit.append(("pull", self._identity))
        await self._real.send(data)

    async def recv(self) -> Any:
        with self._channel.changing(self._identity):
            self._connection.is_receiving = True
        try:
            data = await self._real.recv()
            with self._channel.changing(self._identity):
                self._connection.unread -= 1
            return data
        finally:
            with self._channel.changing(self._identity):
                self._connection.is_receiving = False


class _Listener(_Socket):
    """P's end of all of them."""

    def __init__(self, real: Any, channel: SideChannel) -> None:
        super().__init__(real, channel)
        self._delivered: asyncio.Queue[list[bytes]] = asyncio.Queue()
        self._request_ids: dict[bytes, list[str]] = {}  # It outlasts the connection.
        self._reader: asyncio.Task[None] | None = None

    async def recv_multipart(self) -> list[bytes]:
        self._reader = self._reader or asyncio.create_task(self._read())
        return await self._delivered.get()

    async def send_multipart(self, frames: tuple[bytes, bytes]) -> None:
        loop, (identity, data) = asyncio.get_running_loop(), frames
        answer = msgspec.msgpack.decode(data)
        if "err_msg" in answer:  # An error that names no request is for the whole message.
            answer.setdefault("err_reqs", self._request_ids.get(identity, []))
        self._channel.on_answer(answer)

        def deliver() -> None:
            self._channel.expect_answer(identity)
            loop.call_soon_threadsafe(self._real.send_multipart, frames)

        if not (self._channel.holds_answers and identity in self._request_ids):
            deliver()
        elif connection := self._channel.connections.get(identity):
            request_ids = [*answer.get("ok_reqs", ()), *answer.get("err_reqs", ())]
            connection.held_answers.append(HeldMessage(request_ids, deliver, identity))

    async def _read(self) -> None:
        while True:
            self._hold(*await self._real.recv_multipart(copy=False))

    def _hold(self, sender: Any, data: Any) -> None:
        loop, identity = asyncio.get_running_loop(), sender.bytes

        def deliver() -> None:
            loop.call_soon_threadsafe(self._delivered.put_nowait, [identity, data.bytes])

        with self._loops.changing():
            if _pull_in(data.bytes):
                connection = self._channel.connections[identity]
                self._request_ids[identity] = connection.request_ids
                connection.descriptor = int(data.get(constants.SRCFD))
                pull = HeldMessage(connection.request_ids, deliver, identity)
                self._channel.held_pulls.append(pull)
            else:
                deliver()
            self._loops.in_transit.remove(("pull", identity))
