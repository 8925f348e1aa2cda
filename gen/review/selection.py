"""Chooses the tests that reach a change. The others do on the head what they did on the base."""

import functools
from collections import Counter
from collections.abc import Iterable

from gen.review.divergence import Divergence
from gen.review.observations import Facts, Run
from gen.review.probes import EVENTS
from gen.review.trees import Tree


class Selection:
    def __init__(self, base: Tree, head: Tree) -> None:
        self.base, self.head = base, head
        self.changed_files = {*head.changes_from(base), *head.data_changes_from(base)}
        self._divergence = functools.cache(self._compare)

    def touches(self, run: Run) -> bool:
        return bool(self._in(run))

    def reaches_all(self, run: Run) -> bool:
        """Code that ran at import, at the start or only once can affect any test."""
        shared = {*run.facts.at_import, *run.facts.at_start, *(run.facts.once or ())}
        return any(each.is_at_import or each.facts & shared for each in self._in(run))

    def reaching(self, run: Run) -> list[str]:
        """Those of the base's tests that the head must run, the likeliest to fail first."""
        own, facts = self._in(run), run.facts
        places = {fact for each in own for fact in each.facts}
        nearby = {fact for each in own for fact in each.nearby}
        seen = facts.of_each(places | nearby)
        is_everywhere = self.reaches_all(run)
        chosen = [
            test
            for test, record in run.records.items()
            if is_everywhere or record.error or places & seen[test]
        ]
        # Each way through the changed functions gets a turn before any gets a second.
        turns, rank = Counter[frozenset[int]](), {}
        for test in sorted(chosen, key=lambda each: len(run.records[each].steps)):
            turns[way := frozenset(seen[test])] += 1
            rank[test] = places.isdisjoint(way), turns[way], -len(way)
        return sorted(rank, key=rank.__getitem__)

    def completed(self, base: Run, head: Run | None) -> Run:
        """The head's whole run, with the base's records of the tests that it has left out."""
        moved = {old: new for each in self._in(base) for old, new in each.moved.items()}

        def on_head(facts: Iterable[int]) -> list[int]:
            parts = ((each - each % EVENTS, each % EVENTS) for each in facts)
            return [moved.get(first, first) + event for first, event in parts]

        old, left_out = base.facts, [t for t in base.records if not (head and t in head.records)]
        facts = Facts(
            at_import=head.facts.at_import if head else on_head(old.at_import),
            at_start=head.facts.at_start if head else on_head(old.at_start),
            in_tests=on_head(old.in_tests),
            by_test={test: old.by_test[test] for test in left_out},
        )
        if not head:
            return base.model_copy(update={"facts": facts})
        facts.extend(head.facts)
        imported = {*base.imported, *head.imported}
        return Run(
            connector=head.connector,
            imported=sorted(imported),
            unloaded=sorted(imported - base.loaded - head.loaded),
            records={test: base.records[test] for test in left_out} | head.records,
            facts=facts,
            gaps=head.gaps,
        )

    def _in(self, run: Run) -> list[Divergence]:
        names = (n for n in run.imported if self.base.source(n) != self.head.source(n))
        return list(map(self._divergence, names))

    def _compare(self, name: str) -> Divergence:
        """What is no module has no text here, and so differs from the start."""
        return Divergence(name, self.base.texts.get(name), self.head.texts.get(name))
