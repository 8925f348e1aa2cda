"""The connector's real ZMQ sockets, which tell the side channel of each message."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Iterator
from typing import Any

import msgspec
import zmq.asyncio
from zmq import constants

from gen.rig.adapters.mooncake.side_channel import SideChannel
from gen.rig.vllm.internals import rebind


def install(stack: contextlib.ExitStack, modules: list[Any], channel: SideChannel) -> None:
    make_zmq_socket = modules[0].make_zmq_socket

    class Context(zmq.asyncio.Context):
        def socket(self, socket_type: int, *args: Any, **keywords: Any) -> Any:
            real = super().socket(socket_type, *args, **keywords)
            real.setsockopt(constants.LINGER, 0)
            return _Listener(real, channel) if socket_type == constants.ROUTER else real

    @contextlib.contextmanager
    def connect(*args: Any, **keywords: Any) -> Iterator[_Puller]:
        identity = channel.open()
        try:
            with make_zmq_socket(*args, identity=identity, **keywords) as real:
                yield _Puller(real, channel, identity)
        finally:
            channel.close(identity)

    rebind(stack, zmq.asyncio.__name__, "Context", Context)
    for module in modules:
        rebind(stack, module.__name__, "make_zmq_socket", connect)


def _pull_in(data: bytes) -> dict[str, Any]:
    """For each request that the message asks for, its transfer id and whether it needs any KV."""
    message = msgspec.msgpack.decode(data)
    writes = message.get("req_blocks", {}).items()
    return message.get("reqs") or {key: (each, any(blocks)) for key, (each, blocks) in writes}


class _Socket:
    def __init__(self, real: Any, channel: SideChannel) -> None:
        self._real, self._channel = real, channel

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _Puller(_Socket):
    """D's end of one connection."""

    def __init__(self, real: Any, channel: SideChannel, identity: bytes) -> None:
        super().__init__(real, channel)
        self._identity = identity

    def get_monitor_socket(self, events: int) -> Any:
        self._channel.on_monitor(self._identity)
        return self._real.get_monitor_socket(events)

    async def send(self, data: bytes) -> None:
        self._channel.on_send(self._identity, _pull_in(data))
        await self._real.send(data)

    async def recv(self) -> Any:
        self._channel.on_receive(self._identity, True)
        data = None
        try:
            return (data := await self._real.recv())
        finally:
            self._channel.on_receive(self._identity, False, has_read=data is not None)


class _Listener(_Socket):
    """P's end of all of them."""

    def __init__(self, real: Any, channel: SideChannel) -> None:
        super().__init__(real, channel)
        self._delivered: asyncio.Queue[list[bytes]] = asyncio.Queue()
        self._reader: asyncio.Task[None] | None = None

    async def recv_multipart(self) -> list[bytes]:
        self._reader = self._reader or asyncio.create_task(self._read())
        return await self._delivered.get()

    async def send_multipart(self, frames: tuple[bytes, bytes]) -> None:
        loop, (identity, data) = asyncio.get_running_loop(), frames

        def send() -> None:
            loop.call_soon_threadsafe(self._real.send_multipart, frames)

        self._channel.on_answer(identity, msgspec.msgpack.decode(data), send)

    async def _read(self) -> None:
        while True:
            self._hold(*await self._real.recv_multipart(copy=False))

    def _hold(self, sender: Any, data: Any) -> None:
        loop, identity = asyncio.get_running_loop(), sender.bytes

        def deliver() -> None:
            loop.call_soon_threadsafe(self._delivered.put_nowait, [identity, data.bytes])

        def shut_down() -> None:
            with socket.socket(fileno=os.dup(int(data.get(constants.SRCFD)))) as tcp:
                tcp.shutdown(socket.SHUT_RDWR)

        self._channel.on_arrival(identity, deliver, shut_down if _pull_in(data.bytes) else None)
