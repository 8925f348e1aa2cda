"""All that P and D have done about one request's blocks, under NIXL's pull connector."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence

from gen.judge import ids, known
from gen.judge.clocks import Clocks
from gen.judge.engines import Engine
from gen.judge.lives import Life
from gen.judge.marks import Mark
from gen.judge.streams import Stream

Family = tuple[Engine, str, str]  # P, a window, and what the siblings' ids have in common
_COMPARED = 8  # readers. A client can ask for thousands of samples.


class HandOff:
    def __init__(
        self,
        marks: list[Mark],
        streams: Sequence[Stream],
        engine_of: Sequence[Engine],
        clocks: Clocks,
    ) -> None:
        self.engine_of, self.clocks, self._all = engine_of, clocks, marks
        self.marks: dict[str, list[Mark]] = defaultdict(list)
        for mark in marks:
            self.marks[mark.kind].append(mark)
        self.readers = [Life.unpacked(each) for each in self.marks["reader"]]
        self.holders = [Life.unpacked(each) for each in self.marks["holder"]]
        # If an id came twice, or may have in a gap, a mark could be about the other request.
        self.holder = None
        if len(self.holders) == 1 and not (only := self.holders[0]).is_id_reused:
            is_unique = ids.is_random(only.request) or streams[only.stream].is_whole
            self.holder = only if is_unique else None

    def add_messages(self) -> None:
        if not self.holder:
            return
        marks, add = self.marks, self.clocks.add_message
        answer = marks["holder"][0]
        for each in (*marks["reader"], *marks["read"]):
            add(answer, each)
        # P hears a release only after D has sent it, or has posted the read that sends it.
        if self.is_released_by_its_reader:
            causes = marks["read"] + marks["release"]
            first = min(causes, key=lambda each: each.t)
            if all(self.clocks.are_one(first, each) for each in causes):
                for each in (*marks["hear"], self.holder.at(self.holder.freed)):
                    add(first, each)

    @functools.cached_property
    def is_released_by_its_reader(self) -> bool:
        """Whether P freed the blocks because the only reader was done. That takes no clock."""
        holder, marks = self.holder, self.marks
        if not holder or holder.sent is None or holder.freed is None or len(self.readers) != 1:
            return False
        reader, heard = self.readers[0], marks["hear"]
        causes = marks["read"] + marks["release"]
        sent = len(marks["release"]) + sum(each.a for each in marks["read_end"])
        freed = holder.at(holder.freed)
        return (
            not marks["expire"]
            and len(heard) == sent > 0
            and len(marks["read_end"]) == len(marks["read"])
            and len({each.stream for each in causes}) == self.engine_of[reader.stream].start.workers
            and all(each.request == reader.request for each in causes)
            and not any(each.a or self.clocks.precedes(freed, each) for each in heard)
        )

    @property
    def has_unknown_reader(self) -> bool:
        """Whether a rank of P has heard more than the logs of D have sent."""
        marks = self.marks
        heard = Counter(each.stream for each in marks["hear"])
        is_renewed = bool(marks["renew"]) and not self.readers
        return is_renewed or max(heard.values(), default=0) > len(marks["read"] + marks["release"])

    @property
    def is_plain(self) -> bool:
        if not (self.holder and self.is_released_by_its_reader):
            return False
        (reader,) = self.readers
        return not reader.failure and reader.peer_blocks == self.holder.offered_blocks

    @functools.cached_property
    def _by_reader(self) -> dict[tuple[Engine, str, str], list[Mark]]:
        found = defaultdict(list)
        for each in self._all:
            found[self.engine_of[each.stream], each.request, each.kind].append(each)
        return found

    def of(self, reader: Life, kind: str) -> list[Mark]:
        return self._by_reader.get((self.engine_of[reader.stream], reader.request, kind), [])

    @functools.cached_property
    def _claimants(self) -> list[tuple[Engine, str]]:
        marks = (each for kind in ("reader", "read", "release") for each in self.marks[kind])
        return list(dict.fromkeys((self.engine_of[each.stream], each.request) for each in marks))

    def sharing(self, reader: Life) -> frozenset[str]:
        """The windows of its sharing this hand-off with other requests."""
        own = self.engine_of[reader.stream], reader.request
        others = (each for each in self._claimants[:_COMPARED] if each != own)
        return frozenset(ids.relation(reader.request, request) for _, request in others)

    def families(self) -> set[Family]:
        """If siblings share it on D, what their counterparts on P have in common."""
        if not self.holder or len(self.readers) < 2:
            return set()
        windows = self.sharing(self.readers[0]) - {known.SECOND_READER}
        own, engine = ids.Id.of(self.holder.request), self.engine_of[self.holder.stream]
        return {(engine, *own.family(window)) for window in windows}

    def story(self, reader: Life | None = None) -> list[Mark]:
        """With few enough readers to read, this one among them."""
        readers = dict.fromkeys([*self.readers[:3], *filter(None, [reader])])
        left_out = {each.request for each in self.readers} - {each.request for each in readers}
        lives = [mark for life in (*self.holders[:2], *readers) for mark in life.story()]
        others = [each for each in self._all if each.kind not in ("reader", "holder")]
        return lives + [each for each in others if each.request not in left_out]
