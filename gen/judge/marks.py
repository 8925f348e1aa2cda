"""What each stream says of each hand-off. It waits on disk, since the streams are read in turn."""

import itertools
import sqlite3
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from gen.events.plain import UNKNOWN
from gen.judge.schema import Peer

_BATCH = 20_000
_COLUMNS = "engine, holder, stream, t, kind, request, a, b"


class Mark(NamedTuple):
    """Something that happened, by the clock of its stream. The kind says what `a` and `b` are."""

    stream: int
    t: int
    kind: str = ""
    request: str = ""
    a: Any = None
    b: Any = None


class Marks:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # a temporary file, which has no name
        self._database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -65536")
        self._database.execute(f"CREATE TABLE marks ({_COLUMNS})")
        self._rows: list[tuple[Any, ...]] = []

    def add(self, peer: Peer, *mark: Any) -> None:
        """`mark` has all the fields of a Mark."""
        if UNKNOWN not in peer:
            self._rows.append(peer + mark)
            if len(self._rows) >= _BATCH:
                self._write()

    def by_hand_off(self) -> Iterator[tuple[Peer, list[Mark]]]:
        """It can be read once."""
        self._write()
        rows = self._database.execute("SELECT * FROM marks ORDER BY holder, engine")
        new = tuple.__new__  # Mark's own constructor takes three times as long.
        for peer, group in itertools.groupby(rows, itemgetter(0, 1)):
            yield peer, [new(Mark, row[2:]) for row in group]
        self.close()

    def close(self) -> None:
        self._database.close()

    def _write(self) -> None:
        self._database.executemany("INSERT INTO marks VALUES (?, ?, ?, ?, ?, ?, ?, ?)", self._rows)
        self._rows.clear()
