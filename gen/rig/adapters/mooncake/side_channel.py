"""The messages between D and P. Pulls, and optionally answers, wait for the test.

Heartbeats, and what a reader says of its reads, arrive at once.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gen.rig.adapters.mooncake.loops import Loops
from gen.rig.errors import RigError

Observer = Callable[[dict[str, Any]], None]
Action = Callable[[], object]


@dataclass(frozen=True)
class HeldMessage:
    request_ids: list[str]
    deliver: Action
    identity: bytes  # of its connection


@dataclass
class Connection:
    """D opens one for each pull message, and closes it when it stops waiting."""

    request_ids: list[str] = field(default_factory=list)
    held_answers: list[HeldMessage] = field(default_factory=list)
    is_monitored: bool = False
    shut_down: Action = lambda: None  # at P's end
    unread: int = 0  # answers that are on their way to D
    is_receiving: bool = False  # D is not while it reads P's blocks.


class SideChannel:
    def __init__(
        self, loops: Loops, on_pull: Observer, on_answer: Observer, holds_answers: bool
    ) -> None:
        self._loops, self._on_pull, self._on_answer = loops, on_pull, on_answer
        self._holds_answers = holds_answers
        self.held_pulls: list[HeldMessage] = []
        self.connections: dict[bytes, Connection] = {}  # the open ones, by ZMQ identity
        self._request_ids: dict[bytes, list[str]] = {}  # of each pull. It outlasts the connection.
        self._serial = itertools.count()

    def deliver_pull(self) -> None:
        self.held_pulls.pop(0).deliver()
        self._loops.run_until_quiet()

    def deliver_answers(self) -> None:
        """Deliver the held answers. Like ZMQ, it drops those of a connection that D has closed."""
        for identity, connection in list(self.connections.items()):
            while connection.held_answers and identity in self.connections:
                connection.held_answers.pop(0).deliver()
                self._loops.run_until_quiet()

    def disconnect(self, identity: bytes) -> None:
        """Shut the TCP connection down at P's end, and return once D has closed its socket."""
        connection = self.connections[identity]
        if not connection.is_monitored:
            raise RigError("on this release D does not notice a lost connection")
        self._expect_answer(identity)
        connection.shut_down()
        self._loops.run_until_quiet()

    # The sockets call these, on the loops' threads.

    def open(self) -> bytes:
        self.connections[identity := b"pull-%d" % next(self._serial)] = Connection()
        return identity

    def close(self, identity: bytes) -> None:
        with self._changing(identity):
            del self.connections[identity]

    def on_monitor(self, identity: bytes) -> None:
        self.connections[identity].is_monitored = True

    def on_send(self, identity: bytes, pull: dict[str, Any]) -> None:
        if pull:
            self.connections[identity].request_ids = self._request_ids[identity] = list(pull)
            self._on_pull(pull)
        self._loops.begin(("pull", identity))

    def on_arrival(self, identity: bytes, deliver: Action, shut_down: Action | None) -> None:
        """Only a pull comes with `shut_down`."""
        if shut_down:
            self.connections[identity].shut_down = shut_down
            self.held_pulls.append(HeldMessage(self._request_ids[identity], deliver, identity))
        else:
            deliver()
        self._loops.end(("pull", identity))

    def on_answer(self, identity: bytes, answer: dict[str, Any], send: Action) -> None:
        if "err_msg" in answer:  # An error that names no request is for the whole message.
            answer.setdefault("err_reqs", self._request_ids.get(identity, []))
        self._on_answer(answer)

        def deliver() -> None:
            self._expect_answer(identity)
            send()

        if not (self._holds_answers and identity in self._request_ids):
            deliver()
        elif connection := self.connections.get(identity):
            request_ids = [*answer.get("ok_reqs", ()), *answer.get("err_reqs", ())]
            connection.held_answers.append(HeldMessage(request_ids, deliver, identity))

    def on_receive(self, identity: bytes, is_receiving: bool, has_read: bool = False) -> None:
        with self._changing(identity):
            if connection := self.connections.get(identity):
                connection.is_receiving = is_receiving
                connection.unread -= has_read

    def _expect_answer(self, identity: bytes) -> None:
        with self._changing(identity):
            if identity in self.connections:
                self.connections[identity].unread += 1

    @contextlib.contextmanager
    def _changing(self, identity: bytes) -> Iterator[None]:
        """The loops are not quiet while D waits for an answer that is on its way."""
        with self._loops.changing():
            yield
            if (answer := ("answer", identity)) in self._loops.in_transit:
                self._loops.in_transit.remove(answer)
            if (each := self.connections.get(identity)) and each.unread and each.is_receiving:
                self._loops.in_transit.append(answer)
