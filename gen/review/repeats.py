"""Finds the code on which a test may depend without running it, by running some tests twice.

A test that fills a cache, vLLM's or the rig's, does less the second time. All that it does less
often may have gone into the cache, even a helper that it also calls directly. A cache that evicts
may miss both times, so if a test is seen to change what vLLM keeps, all that it ran counts.
"""

from collections.abc import Callable, Iterable

from gen.review import probes
from gen.review.worker import Seen


class Repeats:
    """A fork starts with what earlier requests have shown."""

    def __init__(self) -> None:
        self._seen, self._once = set[int](), set[int]()
        self._misses = set[int]()  # facts that only a first run had, as when a cache misses
        self._by_chance = set[int]()  # facts that only a second run had, as in a finalizer

    def run(self, work: Callable[[object], Seen], _: object) -> Seen:
        """Repeat a test that is the first to run a statement, or that misses in a known cache."""
        result = again = work(None)
        first = result.facts
        is_first = any(map(probes.is_of_statement, first.keys() - self._seen))
        if is_first or (first.keys() & self._misses) - self._by_chance:
            again = work(None)
        differing = {each for each, _ in first.items() ^ again.facts.items()}
        if result.changes_kept or again.changes_kept:
            differing.update(first)
        result = result._replace(
            modules=result.modules | again.modules,
            once=probes.in_caches.union(filter(probes.is_of_statement, differing)),
            misses=first.keys() - again.facts.keys() - probes.in_caches,
            by_chance=again.facts.keys() - first.keys(),
        )
        probes.in_caches.clear()
        self._learn(result)
        return result

    def once(self, results: Iterable[Seen]) -> set[int]:
        """`Facts.once` of one request's results."""
        found = set[int]()
        for each in results:
            self._learn(each)
            found.update(each.once, each.facts)
        return found & self._once

    def _learn(self, result: Seen) -> None:
        self._seen.update(result.facts)
        self._misses |= result.misses
        self._by_chance |= result.by_chance
        self._once |= result.once
