"""Holds back the connector's messages to the server. It makes up none.

Each half has a connection of its own, whose messages keep their order. One is sent when the test
says so or when its sender blocks on it, and its reply comes back in the same step.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

from lmcache.v1.multiprocess.futures import MessagingFuture

from gen.rig.adapters.lmcache_mp import installed
from gen.rig.adapters.lmcache_mp.server import Server
from gen.rig.cluster import Cluster
from gen.rig.errors import RigError

SCHEDULER_KINDS = ("LOOKUP", "QUERY_PREFETCH_STATUS", "FREE_LOOKUP_LOCKS", "END_SESSION")
WORKER_KINDS = ("RETRIEVE", "STORE")


class _Reply(MessagingFuture):
    def __init__(self, on_block: Callable[[], None]) -> None:
        super().__init__()
        self._on_block = on_block

    def wait(self, timeout: float | None = None) -> bool:
        if not self.query():
            self._on_block()
        return bool(super().wait(timeout))


class _Lost(MessagingFuture):
    """The reply to a message that never arrived. Its timeout passes at once."""

    def wait(self, timeout: float | None = None) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Message:
    kind: str
    payloads: list[Any]
    send: Callable[[], Any]
    reply: _Reply

    @property
    def request_id(self) -> str:
        return str(getattr(self.payloads[0], "request_id", self.payloads[0]))

    @property
    def blocks(self) -> list[int]:
        """The engine's blocks that a RETRIEVE or a STORE copies."""
        return [block for group in self.payloads[2] for block in group]


# Given a message and the function that has the server handle it, which returns the reply.
Observer = Callable[[Message, Callable[[], Any]], Any]


def _unobserved(_: Message, handle: Callable[[], Any]) -> Any:
    return handle()


class Network:
    def __init__(self, cluster: Cluster, server: Server) -> None:
        self._faults = cluster.faults
        self._server, self._thread = server, threading.current_thread().name
        self.observer: Observer = _unobserved
        self._held: dict[bool, deque[Message]] = defaultdict(deque)
        self._is_closing = False
        client = installed.client_class()
        self._submit = client.submit_request
        hold = lambda *args, **kwargs: self._hold(*args, **kwargs)  # noqa: E731
        cluster.enter_context(mock.patch.object(client, "submit_request", hold))

    @property
    def in_flight(self) -> list[Message]:
        return [message for queue in self._held.values() for message in queue]

    def deliver(self, kind: str, request_id: str) -> None:
        """Deliver a connection's messages up to this one, or all if it never comes."""
        if kind not in SCHEDULER_KINDS + WORKER_KINDS:
            kinds = ", ".join(SCHEDULER_KINDS + WORKER_KINDS)
            raise RigError(f"the rig holds back no {kind!r}; it holds: {kinds}")
        self._deliver(kind, lambda each: (each.kind, each.request_id) == (kind, request_id))

    def deliver_all(self) -> None:
        for message in self.in_flight:
            self._deliver(message.kind, lambda _: False)

    def close(self) -> None:
        """From here on a dead server is no error, so that the connector can still shut down."""
        self._is_closing = True
        self.observer = _unobserved

    def _deliver(self, kind: str, is_last: Callable[[Message], bool]) -> None:
        queue = self._held[kind in WORKER_KINDS]
        while queue:
            message = queue.popleft()
            message.reply.set_result(self.observer(message, message.send))
            if is_last(message):
                return

    def _hold(self, client: Any, operation: Any, payloads: list[Any], *more: Any) -> Any:
        if threading.current_thread().name != self._thread:  # a heartbeat
            return self._submit(client, operation, payloads, *more)
        kind = str(getattr(operation, "name", operation)).upper()
        if self._faults.strike(kind, lambda: [payloads[0].request_id]):
            return _Lost()

        def send() -> Any:
            if self._is_closing and not self._server.is_alive:
                return None
            future = self._submit(client, operation, payloads, *more)
            self._server.wait_until(lambda: future.wait(0.05), f"answer {kind}")
            try:
                result = future.result()
            except Exception as error:
                self._server.fail(f"refused {kind} ({error!r})")
            return installed.wait_for_copy(result) if kind in WORKER_KINDS else result

        reply = _Reply(lambda: self._deliver(kind, lambda each: each.reply is reply))
        if kind in SCHEDULER_KINDS + WORKER_KINDS and not self._is_closing:
            self._held[kind in WORKER_KINDS].append(Message(kind, payloads, send, reply))
        else:
            reply.set_result(send())
        return reply
