"""The real ZMQ sockets between D and P. A pull waits at P until the test lets a sender take it."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import zmq.asyncio
from zmq import constants

from gen.rig.adapters.mooncake.loops import Loops
from gen.rig.vllm.internals import rebind

Observer = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class _HeldPull:
    request_ids: list[str]
    deliver: Callable[[], object]


class SideChannel:
    def __init__(self, loops: Loops, on_pull: Observer, on_answer: Observer) -> None:
        self.loops, self.on_pull, self.on_answer = loops, on_pull, on_answer
        self.held: list[_HeldPull] = []
        self.listening: set[bytes] = set()  # the identities of D's open sockets
        self._serial = itertools.count()

    def install(self, stack: contextlib.ExitStack, module: Any) -> None:
        channel, make_zmq_socket = self, module.make_zmq_socket

        class Context(zmq.asyncio.Context):
            def socket(self, socket_type: int, *args: Any, **keywords: Any) -> Any:
                real = super().socket(socket_type, *args, **keywords)
                real.setsockopt(constants.LINGER, 0)
                return _Listener(real, channel) if socket_type == constants.ROUTER else real

        @contextlib.contextmanager
        def connect(*args: Any, **keywords: Any) -> Iterator[_Puller]:
            identity = b"pull-%d" % next(self._serial)
            self.listening.add(identity)
            try:
                with make_zmq_socket(*args, identity=identity, **keywords) as real:
                    yield _Puller(real, self, identity)
            finally:
                with self.loops.changing():
                    self.listening.remove(identity)
                    while ("answer", identity) in self.loops.in_transit:
                        self.loops.in_transit.remove(("answer", identity))

        rebind(stack, zmq.asyncio.__name__, "Context", Context)
        rebind(stack, module.__name__, "make_zmq_socket", connect)


class _Socket:
    def __init__(self, real: Any, channel: SideChannel) -> None:
        self._real, self._channel, self._loops = real, channel, channel.loops

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _Puller(_Socket):
    """D's, one for each message."""

    def __init__(self, real: Any, channel: SideChannel, identity: bytes) -> None:
        super().__init__(real, channel)
        self._identity = identity

    async def send(self, data: bytes) -> None:
        self._channel.on_pull(msgspec.msgpack.decode(data))
        with self._loops.changing():
            self._loops.in_transit.append(("pull", self._identity))
        await self._real.send(data)

    async def recv(self) -> Any:
        data = await self._real.recv()
        with self._loops.changing():
            self._loops.in_transit.remove(("answer", self._identity))
        return data


class _Listener(_Socket):
    """P's."""

    def __init__(self, real: Any, channel: SideChannel) -> None:
        super().__init__(real, channel)
        self._delivered: asyncio.Queue[list[bytes]] = asyncio.Queue()
        self._reader: asyncio.Task[None] | None = None

    async def recv_multipart(self) -> list[bytes]:
        self._reader = self._reader or asyncio.create_task(self._read())
        return await self._delivered.get()

    async def send_multipart(self, frames: tuple[bytes, bytes]) -> None:
        identity, data = frames
        self._channel.on_answer(msgspec.msgpack.decode(data))
        with self._loops.changing():
            if identity in self._channel.listening:
                self._loops.in_transit.append(("answer", identity))
        await self._real.send_multipart(frames)

    async def _read(self) -> None:
        while True:
            self._hold(await self._real.recv_multipart())

    def _hold(self, frames: list[bytes]) -> None:
        loop, (identity, data) = asyncio.get_running_loop(), frames
        pull = _HeldPull(
            list(msgspec.msgpack.decode(data)["req_blocks"]),
            lambda: loop.call_soon_threadsafe(self._delivered.put_nowait, frames),
        )
        with self._loops.changing():
            self._channel.held.append(pull)
            self._loops.in_transit.remove(("pull", identity))
