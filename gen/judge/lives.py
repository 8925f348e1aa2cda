"""A request's life in one scheduler, as far as one stretch of its log has it."""

import marshal
from typing import Any

from gen.judge import known
from gen.judge.marks import Mark
from gen.judge.schema import Peer

_HISTORY = 64


class Life:
    """The defaults are the class's, so that one is cheap to make and to store."""

    added: int | None = None  # None if that is in a gap
    # As the reader of another engine's blocks.
    peer: Peer | None = None
    peer_blocks = 0  # a hash of their ids
    differs_from: str | None = None
    loaded = 0  # tokens, by its first asynchronous load
    is_loading = False
    has_load_failed = False
    used: int | None = None  # when it first ran on what it had loaded
    failure: tuple[int, str] | None = None
    # As the holder of blocks that another may read.
    offer: Peer | None = None
    offered_blocks = 0
    is_for_next_turn = False  # which may never come
    answered: int | None = None
    sent: int | None = None
    # Either way.
    aborted: int | None = None
    aborted_as: str | None = None  # its state then
    finished: int | None = None
    freed: int | None = None
    is_id_reused = False

    def __init__(self, stream: int, request: str) -> None:
        self.stream, self.request = stream, request
        self.history: list[tuple[int, str, Any]] | bytes = []

    def note(self, t: int, kind: str, detail: Any = None) -> None:
        history = self.history
        assert isinstance(history, list)
        if len(history) >= _HISTORY:
            del history[_HISTORY // 2]
        history.append((t, kind, detail))

    def at(self, t: int | None, kind: str = "") -> Mark:
        assert t is not None
        return Mark(self.stream, t, kind, self.request)

    def story(self) -> list[Mark]:
        history = marshal.loads(self.history) if isinstance(self.history, bytes) else self.history
        return [Mark(self.stream, t, kind, self.request, detail) for t, kind, detail in history]

    @property
    def windows(self) -> frozenset[str]:
        has = {
            known.ABORT_WHILE_LOADING: self.aborted_as == "loading",
            known.ABORT_CROSSES_ANSWER: self.aborted_as == "finished",
            known.ID_REUSED: self.is_id_reused,
        }
        return frozenset(window for window, is_seen in has.items() if is_seen)

    def packed(self) -> tuple[bytes, bytes]:
        fields = dict(vars(self))
        history = fields.pop("history")
        return marshal.dumps(fields), marshal.dumps(history)

    @classmethod
    def unpacked(cls, mark: Mark) -> "Life":
        life = cls.__new__(cls)
        life.__dict__ = marshal.loads(mark.a)
        life.history = mark.b
        return life
