"""Orders what happened on hosts whose clocks differ, by the messages that passed between them.

A message that left one clock at `sent` and reached another at `got` proves that the second is at
most `got - sent` ahead. Before and after, the bound loosens by as much as the clocks may drift.
Wall clocks play no part in a proof.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Sequence

from gen.judge.marks import Mark
from gen.judge.streams import Stream

SECOND = 10**9
DRIFT = 5e-4  # of each clock. A crystal's is under 1e-4.
_Message = tuple[int, int]  # sent, got


class Clocks:
    def __init__(self, streams: Sequence[Stream]) -> None:
        names: dict[str, int] = {}
        self._streams = streams
        self._clock = [names.setdefault(each.header.clock, len(names)) for each in streams]
        self._refuted: set[int] = set()
        # By the two clocks and the second of sending, the message that looks fastest.
        self._fastest: dict[tuple[int, int], dict[int, _Message]] = defaultdict(dict)
        self._best: dict[tuple[int, int], tuple[list[int], list[_Message]]] = {}

    def add_message(self, sent: Mark, got: Mark) -> None:
        source, target = self._clock[sent.stream], self._clock[got.stream]
        if source != target:
            known = self._fastest[source, target]
            second = sent.t // SECOND
            if (other := known.get(second)) is None or got.t - sent.t < other[1] - other[0]:
                known[second] = sent.t, got.t
        elif got.t < sent.t:  # Clones of a virtual machine can have one name for two clocks.
            self._refuted.add(source)

    def fit(self) -> None:
        """Call it once all messages are in. Until then only one clock's events are ordered."""
        for pair, by_second in self._fastest.items():
            own = [message for _, message in sorted(by_second.items())]
            best = list(own)
            forward = [(i, i - 1) for i in range(1, len(own))]
            for here, beside in (*forward, *((j, i) for i, j in reversed(forward))):
                best[here] = min(best[here], best[beside], key=lambda m: _bound(m, own[here][0]))
            self._best[pair] = [sent for sent, _ in own], best

    def are_one(self, first: Mark, second: Mark) -> bool:
        clock = self._clock[first.stream]
        is_shared = clock == self._clock[second.stream] and clock not in self._refuted
        return is_shared or first.stream == second.stream

    def precedes(self, first: Mark, second: Mark, by: int = 0) -> bool:
        """Whether that is proved, by more than so many nanoseconds."""
        if self.are_one(first, second):
            return second.t - first.t > by
        return any(
            (second.t - got)
            - (first.t - sent)
            - DRIFT * (abs(second.t - got) + abs(first.t - sent))
            > by
            for sent, got in self._near(first, second)
        )

    def covers(self, stream: Stream, since: Mark, until: Mark) -> bool:
        """Whether the stream has no gap between the two."""
        return any(
            (began == -math.inf or self.precedes(Mark(stream.index, int(began)), since))
            and (ended == math.inf or self.precedes(until, Mark(stream.index, int(ended))))
            for began, ended in stream.stretches
        )

    def estimate(self, mark: Mark, reference: Mark) -> int:
        """Its time by the other's clock, for display: as if the fastest message took no time."""
        if self._clock[mark.stream] == self._clock[reference.stream]:
            return mark.t
        if messages := self._near(reference, mark):
            return mark.t - min(got - sent for sent, got in messages)
        if messages := self._near(mark, reference):
            return mark.t + min(got - sent for sent, got in messages)
        own, other = (self._streams[each.stream].header for each in (mark, reference))
        return mark.t + (own.wall - own.t) - (other.wall - other.t)

    def _near(self, source: Mark, target: Mark) -> list[_Message]:
        pair = self._clock[source.stream], self._clock[target.stream]
        if pair not in self._best or not self._refuted.isdisjoint(pair):
            return []
        times, best = self._best[pair]
        place = bisect.bisect(times, source.t)
        return best[max(0, place - 1) : place + 1]


def _bound(message: _Message, at: int) -> float:
    sent, got = message
    return got - sent + 2 * DRIFT * abs(at - sent)
