"""Stands in for vLLM's process groups: the rig's workers are all in one process."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from vllm.distributed import parallel_state

# The rig has only tensor parallelism, so a worker is alone in these. Older releases lack some.
_ALONE_IN = [name for name in ("_PP", "_DP", "_PCP", "_DCP") if hasattr(parallel_state, name)]


@dataclass(frozen=True)
class Group:
    """The part of a GroupCoordinator that says where a worker is."""

    rank: int = 0
    world_size: int = 1
    device_index = 0

    @property
    def rank_in_group(self) -> int:
        return self.rank

    local_rank = rank_in_group

    @property
    def is_first_rank(self) -> bool:
        return self.rank == 0

    @property
    def is_last_rank(self) -> bool:
        return self.rank == self.world_size - 1

    def broadcast_object(self, value: object, src: int = 0) -> object:
        """The ranks share one configuration, so each has rank 0's value already."""
        return value

    def barrier(self) -> None:
        """The ranks take turns, so none can wait for another."""


@functools.cache
def _groups_of(rank: int, ranks: int) -> dict[str, Group]:
    shared = dict.fromkeys(("_TP", "_WORLD"), Group(rank, ranks))
    return dict.fromkeys(_ALONE_IN, Group()) | shared


@contextlib.contextmanager
def as_rank(rank: int, ranks: int) -> Iterator[None]:
    """Make vLLM's groups those of this worker."""
    groups = _groups_of(rank, ranks)
    before = {name: getattr(parallel_state, name) for name in groups}
    vars(parallel_state).update(groups)
    try:
        yield
    finally:
        vars(parallel_state).update(before)
