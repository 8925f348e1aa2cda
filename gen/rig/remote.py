"""Objects in another process, which the rig uses as if they were in its own.

Plain data is copied, and all else is passed by reference. A call made while another is being served
goes back over the same connection, so it runs on the thread that is waiting, as it would in one
process.
"""

from __future__ import annotations

import abc
import collections
import enum
import functools
import io
import operator
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

from gen.rig.errors import RigError

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T", bound=type)
PATIENCE_SECONDS = 120
_COPIED: set[type] = {
    *(type(None), bool, int, float, str, bytes, bytearray, slice, pickle.PickleBuffer),
    *(list, tuple, set, frozenset, dict, collections.deque),
    *(collections.defaultdict, collections.OrderedDict),
}


def copied(kind: T) -> T:
    """Instances of this class go to another process as copies."""
    _COPIED.add(kind)
    return kind


def in_its_process(function: F) -> F:
    """The function runs where its first argument is."""

    @functools.wraps(function)
    def call(first: Any, /, *args: Any, **keywords: Any) -> Any:
        if type(first) is Remote:
            return _peer_of(first).call(call, first, *args, **keywords)
        return function(first, *args, **keywords)

    return cast(F, call)


class Peer(abc.ABC):
    """Another process."""

    def __init__(self) -> None:
        self.lent: dict[int, Any] = {}  # They are kept, so that no id is used twice.
        self.borrowed: dict[int, Remote] = {}

    @abc.abstractmethod
    def call(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        """Run a function there."""

    @abc.abstractmethod
    def on_message(self, link: Link, kind: str, *content: Any) -> None:
        """Take a message that is no reply."""


class Remote:
    __slots__ = ("_kvspec_key", "_kvspec_peer")

    def __init__(self, peer: Peer, key: int) -> None:
        object.__setattr__(self, "_kvspec_peer", peer)
        object.__setattr__(self, "_kvspec_key", key)

    def __getattr__(self, name: str) -> Any:
        return _peer_of(self).call(getattr, self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        _peer_of(self).call(setattr, self, name, value)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return _peer_of(self).call(self, *args, **keywords)

    def __getitem__(self, key: Any) -> Any:
        return _peer_of(self).call(operator.getitem, self, key)

    def __iter__(self) -> Iterator[Any]:
        items: list[Any] = _peer_of(self).call(list, self)
        return iter(items)


class Link:
    """One connection to a peer. Only one thread uses each end."""

    def __init__(self, connection: Connection, peer: Peer, patience: float | None = None) -> None:
        self.connection, self.peer, self._patience = connection, peer, patience

    def send(self, kind: str, *content: Any) -> None:
        pickler = pickle.Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.persistent_id = self._reference_to  # type: ignore[method-assign]
        pickler.dump((kind, *content))
        self.connection.send_bytes(buffer.getvalue())

    def receive(self) -> Any:
        if not self.connection.poll(self._patience):
            raise RigError(f"a server's process gave no answer in {self._patience} s")
        unpickler = pickle.Unpickler(io.BytesIO(self.connection.recv_bytes()))
        unpickler.persistent_load = self._resolve  # type: ignore[method-assign]
        return unpickler.load()

    def ask(self, kind: str, *content: Any) -> Any:
        """Send a message, and serve the peer until it replies."""
        self.send(kind, *content)
        while (message := self.receive())[0] not in ("returned", "raised"):
            self.peer.on_message(self, *message)
        if message[0] == "raised":
            raise message[1]
        return message[1]

    def serve(self, function: Callable[..., Any], args: Any, keywords: Any) -> None:
        try:
            self.send("returned", function(*args, **keywords))
        except Exception as error:
            if not isinstance(error, AttributeError):  # `hasattr` raises many.
                error.add_note("".join(traceback.format_tb(error.__traceback__)))
            self.send("raised", error)

    def _reference_to(self, value: Any) -> tuple[bool, int] | None:
        if type(value) in _COPIED:
            return None
        if type(value) is Remote and _peer_of(value) is self.peer:
            return True, value._kvspec_key
        if type(value) is not Remote and _is_copied(value):
            return None
        self.peer.lent[id(value)] = value
        return False, id(value)

    def _resolve(self, reference: tuple[bool, int]) -> Any:
        is_ours, key = reference
        if is_ours:
            return self.peer.lent[key]
        return self.peer.borrowed.setdefault(key, Remote(self.peer, key))


def _peer_of(remote: Remote) -> Peer:
    return cast(Peer, remote._kvspec_peer)


def _is_copied(value: Any) -> bool:
    if isinstance(value, type | types.FunctionType):  # These go by name, if it leads to them.
        path = value.__qualname__.split(".")
        module = sys.modules.get(value.__module__)
        return functools.reduce(lambda at, name: getattr(at, name, None), path, module) is value
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, types.ModuleType)
    is_numpy = type(value).__module__.partition(".")[0] == "numpy"
    return is_numpy or isinstance(value, BaseException | enum.Enum)
