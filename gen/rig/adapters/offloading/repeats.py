"""Notices copies that a connector makes again and again, while its engine gets nowhere."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from gen.rig.engine import Engine

T = TypeVar("T", bound=Hashable)


class Repeats(Generic[T]):
    """Counts how often each thing has been copied since the engine's last forward pass."""

    def __init__(self, engine: Engine, most: int) -> None:
        self.counts: Counter[T] = Counter()
        self._engine, self._most, self._passes = engine, most, 0

    def is_endless(self, copied: Iterable[T]) -> bool:
        """Count one copy. Returns whether any of its things has now had too many."""
        if self._passes != self._engine.device.passes:
            self.counts.clear()
            self._passes = self._engine.device.passes
        self.counts.update(copied := list(copied))
        return any(self.counts[each] > self._most for each in copied)
