"""A server process's connections to the test."""

import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Client
from typing import Any

from gen.rig.clock import Clock
from gen.rig.remote import Link, Peer

ADDRESS = "KVSPEC_SERVER_CHANNEL"


class _Test(Peer):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role, self._of_thread = role, threading.local()
        threading.Thread(target=self._serve, args=[self._connect(True)], daemon=True).start()

    @property
    def link(self) -> Link:
        if not hasattr(self._of_thread, "link"):
            self._of_thread.link = self._connect(False)
        link: Link = self._of_thread.link
        return link

    def call(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        return self.link.ask("call", function, args, keywords)

    def on_message(self, link: Link, kind: str, *content: Any) -> None:
        if kind == "time":
            (clock.now,) = content
        else:
            link.serve(*content)

    def _connect(self, takes_calls: bool) -> Link:
        connection = Client(os.environ[ADDRESS])
        connection.send((self._role, takes_calls))
        return Link(connection, self)

    def _serve(self, link: Link) -> None:
        self._of_thread.link = link
        try:
            while True:
                self.on_message(link, *link.receive())
        except (EOFError, ConnectionError):  # The test has gone, however it ended.
            os.killpg(0, signal.SIGKILL)


clock = Clock()
_test: _Test


def connect(role: str) -> None:
    """Called first in each process: `api`, `engine`, or `worker` and its rank."""
    global _test
    _test = _Test(role)


def send(event: str, content: Any = None) -> None:
    _test.link.send("event", event, content, False)


def hold(gate: str, content: Any = None) -> Any:
    """Stop this thread until the test opens the gate, and return what it answers."""
    return _test.link.ask("event", gate, content, True)


def ask(question: str, *args: Any) -> Any:
    """Have the test's handler of this name answer at once."""
    return _test.link.ask("question", question, args)
