"""NoUseAfterFree, from who owns each block: the pool's own records against the requests' tables."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gen.rig.journal import is_the_rigs_own
from gen.rig.remote import copied


@copied
@dataclass(frozen=True)
class Pool:
    """A block pool at one moment, without its null block."""

    references: dict[int, int]  # each block's ref_cnt
    free: list[int]
    groups: dict[str, tuple[list[int], ...]]  # by request id, its table in each cache group

    @functools.cached_property
    def tables(self) -> dict[str, list[int]]:
        """The blocks that each request has, in all groups."""
        return {
            owner: [block for table in tables for block in table if block in self.references]
            for owner, tables in self.groups.items()
        }

    def owners(self, names: Mapping[str, str]) -> list[str]:
        """Who has each block, as in "a[0] b[0]" or "free". Sorted, so numbering plays no part."""

        def holders(block: int) -> Iterator[str]:
            for owner, index in self._places[block]:
                yield "other" if is_the_rigs_own(names[owner]) else f"{names[owner]}[{index}]"
            yield from ["free"] * self.free.count(block)

        return sorted(" ".join(sorted(holders(block))) or "nobody" for block in self.references)

    def mistakes(self) -> Iterator[str]:
        """More references than owners are no mistake, since a connector may pin a block."""
        free = set(self.free)
        for block, references in self.references.items():
            if not (references or block in self._places):
                continue
            owners = [owner for owner, _ in self._places[block]]
            if block in free and (owners or references):
                holders = " and ".join(owners) or "a reference"
                yield f"a block is in the free queue while {holders} still has it"
            elif references < len(owners):
                holders = " and ".join(owners) or "no request"
                yield f"a block of {holders} has been released too often: ref_cnt is {references}"

    @functools.cached_property
    def _places(self) -> dict[int, list[tuple[str, int]]]:
        places = defaultdict(list)
        for owner, tables in self.groups.items():
            for table in tables:
                for index, block in enumerate(table):
                    places[block].append((owner, index))
        return places
