"""Holds what a diff needs against what the compared tests were seen to do."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from gen.review.edits import Edits
from gen.review.needs import Need, Unit


@dataclass(frozen=True)
class Share:
    ran: int
    total: int


@dataclass(frozen=True)
class Evidence:
    edits: Edits
    unmet: list[Need]

    @property
    def is_complete(self) -> bool:
        return not (self.unmet or self.edits.unreadable)

    def share(self, side: str, unit: Unit) -> Share:
        total, unmet = (
            sum((each.side, each.unit) == (side, unit) for each in needs)
            for needs in (self.edits.needs, self.unmet)
        )
        return Share(total - unmet, total)

    def by_scope(self) -> dict[tuple[str, str], list[Need]]:
        """The unmet needs of each module and scope."""
        found: dict[tuple[str, str], list[Need]] = {}
        for each in sorted(self.unmet, key=lambda n: (n.module, n.side != "head", n.line)):
            found.setdefault((each.module, each.scope), []).append(each)
        return found


def weigh(edits: Edits, facts: Mapping[str, Set[int]]) -> Evidence:
    """`facts` are by side."""
    return Evidence(edits, [n for n in edits.needs if facts[n.side].isdisjoint(n.facts)])
