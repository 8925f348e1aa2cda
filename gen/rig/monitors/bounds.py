"""Tells a table that grows from one that has a bound, by sending it later requests.

A bound may be far more requests than there is time for. So the table is also made to look full,
and must then evict the test's entries or stop growing.
"""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    MutableSequence,
    MutableSet,
)
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from unittest import mock

from gen.rig.errors import RigError
from gen.rig.monitors.leaks import Key
from gen.rig.monitors.tables import Entry, entries, is_bounded

if TYPE_CHECKING:
    from gen.rig.engine import Engine

MOST_ABORTED, MOST_SERVED = 1024, 128  # requests, which take about a second
_PADDING = 2**17  # entries
_ENOUGH = 32  # requests, to evict the few entries of a test one at a time
_HUGE = 63 * 10**13  # A counter that prunes at every nth request does so at this round number.
_Table = tuple[str, Key]


class Stalled(Exception):
    """The traffic does not come to rest, so more of it would show nothing."""


@dataclass(frozen=True)
class Traffic:
    send: Callable[[int], list[str]]  # Sends so many, comes to rest, and returns their ids.
    at_most: int


@dataclass(frozen=True)
class Unbounded:
    """An entry that its table was never seen to evict."""

    entry: Entry
    is_fed: bool  # False if later requests ran their course, and added nothing to the table
    kills_when_full: bool

    @property
    def claims_a_bound(self) -> bool:
        outermost = _containers([self.entry])[:1]
        return any(map(_claimed_bound, outermost))


def unbounded(
    ids: Mapping[Engine, Collection[str]], kinds: list[Traffic], wait: Callable[[], None]
) -> list[Unbounded]:
    """Measure the tables that have these ids. The engines may not survive it.

    `wait` gives the connector's threads their last chance to remove the entries.
    """
    measurement = _Measurement(ids)
    has_stalled = False
    try:
        for kind in kinds:
            measurement.fill(kind)
        if measurement.open:
            measurement.forgive_what_goes(wait)
            measurement.pad()
    except Stalled:
        has_stalled = True
        measurement.forgive_what_goes(wait)
    kept = measurement.leaks + [each for table in measurement.open.values() for each in table]
    return [
        Unbounded(
            each,
            is_fed=has_stalled or each.table in measurement.fed_by or each.place.key in is_bounded,
            kills_when_full=each.table in measurement.unmeasured,
        )
        for each in kept
    ]


class _Measurement:
    def __init__(self, ids: Mapping[Engine, Collection[str]]) -> None:
        self._ids = ids
        self.open = self._find()  # the tables that have no verdict yet
        self.leaks: list[Entry] = []
        self.unmeasured: set[_Table] = set()  # The engine died while they looked full.
        self.fed_by: dict[_Table, Traffic] = {}

    def fill(self, kind: Traffic) -> None:
        """Send requests until the tables that take them in have shown what they do when full."""
        untried = [t for t in self.open if t not in self.fed_by and is_bounded.get(t[1], True)]
        if not (untried and self._is_up):
            return
        if not self._find().keys() >= set(untried):  # Other traffic has cleared one: start anew.
            first = kind.send(1)
            self._ids = {engine: [*ids, *first] for engine, ids in self._ids.items()}
        known, later = set(self._find()), kind.send(1) + kind.send(1)
        fed = [table for table in self._find(later) if table in untried]
        full: list[Any] = []
        while fed:
            self._feed(fed, kind, later, full)
            handed_on = {t: kept for t, kept in self._find().items() if t not in known}
            self.open |= handed_on
            known.update(fed := list(handed_on))

    def _feed(self, fed: list[_Table], kind: Traffic, later: list[str], full: list[Any]) -> None:
        """`later` are two requests of this kind. `full` collects the tables that look full."""
        self.fed_by |= dict.fromkeys(fed, kind)
        old, new = self._find(), self._find(later)
        sizes = {table: _size(old[table] + new.get(table, [])) for table in fed if table in old}
        took_them, sent = set(new), 0

        def needs_more(table: _Table) -> bool:
            if table not in old:
                self._has_bound(table)
            elif _size(old[table] + new.get(table, [])) > sizes[table]:
                if table[1] not in is_bounded:
                    return sent < kind.at_most
                self._has_bound(table)
            elif sent < _ENOUGH:
                return True
            elif table in took_them and table not in new:  # It evicts, but not the test's entry.
                self.leaks += self.open.pop(table)
            else:
                self._has_bound(table)
            return False

        while (fed := list(filter(needs_more, fed))) and self._is_up:
            full += [each for t in fed for each in _shared(old[t], new.get(t, old[t]))]
            with _magnified(full):
                kind.send(count := max(sent, 1))
            if not self._is_up:
                self.unmeasured.update(fed)
            sent, old, new = sent + count, self._find(), self._find(later)

    def forgive_what_goes(self, wait: Callable[[], None]) -> None:
        """An entry that only other traffic has cleared stays, as it would pile up without that."""
        before = self._find()
        wait()
        for table in (before.keys() - self._find().keys()) & self.open.keys():
            del self.open[table]

    def pad(self) -> None:
        """Run up the counters beside the tables, and then fill them with made-up entries."""
        old = {table: each for table, each in self._find().items() if table in self.open}
        for table in old.keys() - self.fed_by.keys():
            if table[1] not in is_bounded and not any(map(_can_grow, _containers(old[table])[:1])):
                del self.open[table]
        for kind in dict.fromkeys(self.fed_by.values()):
            fed = [t for t in old if self.fed_by.get(t) is kind and t[1] not in is_bounded]
            if not (fed and self._is_up):
                continue
            kept = [each for table in fed for each in old[table]]
            counters = _counters(kept)
            new = self._find(kind.send(1))
            _run_up(counters)
            with contextlib.suppress(RigError):
                kind.send(len(kept) + 2)
                left = self._find().keys() & fed
                with contextlib.ExitStack() as stack:
                    for each in (s for t in left for s in _shared(old[t], new.get(t, []))):
                        stack.enter_context(_padded(each))
                    kind.send((len(kept) + 2) * bool(left))
            remaining = self._find()
            for table in fed:
                if table not in remaining:
                    self._has_bound(table)
                elif self._is_up:
                    is_bounded[table[1]] = False
                else:
                    self.unmeasured.add(table)

    @property
    def _is_up(self) -> bool:
        return not any(engine.is_dead for engine in self._ids)

    def _has_bound(self, table: _Table) -> None:
        is_bounded[table[1]] = True
        del self.open[table]

    def _find(self, later: Collection[str] | None = None) -> dict[_Table, list[Entry]]:
        """By default, the entries for the test's ids."""
        found: dict[_Table, list[Entry]] = {}
        for entry in entries(self._ids if later is None else dict.fromkeys(self._ids, later)):
            found.setdefault(entry.table, []).append(entry)
        return found


def _containers(kept: Iterable[Entry]) -> list[Any]:
    """Those that hold these entries, the outer ones first."""
    on_routes = {id(each): each for entry in kept for each in entry.place.route[:-1]}
    return [each for each in on_routes.values() if isinstance(each, Collection)]


def _shared(some: list[Entry], others: list[Entry]) -> list[Any]:
    """The containers that hold entries of both, and so are not a part of one entry."""
    theirs = set(map(id, _containers(others)))
    return [each for each in _containers(some) if id(each) in theirs]


def _size(kept: list[Entry]) -> int:
    strings = {entry.place.value for entry in kept}  # A log can be one string.
    return sum(map(len, _containers(kept))) + max(map(len, strings))


def _claimed_bound(table: Any) -> int | None:
    return getattr(table, "maxlen", None)


class _Full(int):
    """A length that has reached any bound, even one that is tested for with `==`."""

    __hash__ = int.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int) and other > self - _HUGE

    def __ne__(self, other: object) -> bool:
        return not self == other


def _magnified(tables: Iterable[Any]) -> contextlib.AbstractContextManager[object]:
    """Make `len` say that these are huge, unless they are empty."""
    chosen, real = {id(each): each for each in tables if not _claimed_bound(each)}, len

    def magnifying(value: Any) -> int:
        length = real(value)
        return _Full(length + _HUGE) if length and id(value) in chosen else length

    return mock.patch.object(builtins, "len", magnifying)


@contextlib.contextmanager
def _padded(table: Any) -> Iterator[None]:
    """Add entries that are like its last one, and then take out those that it has not evicted."""
    keys = [f"padding {number}" for number in range(_PADDING)]
    if isinstance(table, MutableMapping) and table:
        table.update(dict.fromkeys(keys, list(table.values())[-1]))
        yield
        for key in keys:
            table.pop(key, None)
    elif isinstance(table, MutableSet):
        table |= set(keys)
        yield
        table -= set(keys)
    elif isinstance(table, MutableSequence) and table:
        last = table[-1]
        room = (_claimed_bound(table) or _HUGE) - len(table)  # Its owner is to do the evicting.
        table.extend([last] * min(room, _PADDING * 8))  # A sequence is that much cheaper.
        yield
        others = [each for each in table if each is not last]
        table.clear()
        table.extend(others)
    else:
        yield


def _can_grow(table: Any) -> bool:
    with _padded(table):
        return len(table) >= _PADDING or isinstance(table, tuple | frozenset)


def _counters(kept: list[Entry]) -> list[tuple[dict[str, Any], str, int]]:
    """The whole numbers of the objects that have these tables, with their values now."""
    owners = {id(each): each for entry in kept for each in entry.place.route}
    fields = [getattr(each, "__dict__", {}) for each in owners.values()]
    return [(f, name, value) for f in fields for name, value in f.items() if type(value) is int]


def _run_up(counters: list[tuple[dict[str, Any], str, int]]) -> None:
    """Those that a request has raised may count entries or bytes."""
    for fields, name, before in counters:
        if type(now := fields.get(name)) is int and now > before:
            fields[name] = _HUGE - (now - before)
