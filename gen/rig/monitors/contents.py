"""RightKV and NoUseAfterFree, from the bytes in the KV cache of each rank."""

import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from gen.rig.journal import Journal
from gen.rig.model import KVCache, Work


class ContentMonitor:
    def __init__(
        self, engine: str, journal: Journal, caches: list[KVCache], prompts: dict[str, list[int]]
    ) -> None:
        self._component, self._journal = f"{engine} worker", journal
        self._caches, self._prompts = caches, prompts
        self._time = itertools.count()
        # It differs between engines, so that even a copy of a free block shows.
        self._free_tag = -1 - zlib.crc32(engine.encode()) % 1000
        self._tables: dict[str, list[int]] = {}
        # By block. One in the prefix cache has any number of owners, each since some time.
        self._owners: list[dict[str, int]] = [{} for _ in range(caches[0].blocks)]
        self._tags = np.full(caches[0].blocks, self._free_tag)
        # By request and block: each index that the block has had in that request's table.
        self._indexes: dict[tuple[str, int], set[int]] = defaultdict(set)
        self._former_tags: dict[int, set[float]] = defaultdict(set)
        self._loaded: dict[int, set[int]] = defaultdict(set)  # the ranks that its owner loaded
        self._wrong_if_delivered: set[str] = set()
        for rank, cache in enumerate(caches):
            cache.rank = rank
            for block in range(cache.blocks):
                cache.tag(block, self._free_tag)

    def observe_owners(self, tables: dict[str, list[int]]) -> None:
        for cache in self._caches:
            self._check_tags(cache)
        if tables == self._tables:
            return
        self._tables, now = tables, next(self._time)
        claims: dict[int, dict[str, int]] = defaultdict(dict)
        for owner, blocks in tables.items():
            tags = self._caches[0].owner_tags(self._prompts[owner], len(blocks))
            for index, (block, tag) in enumerate(zip(blocks, tags, strict=True)):
                claims[block][owner] = tag
                self._indexes[owner, block].add(index)
        for block, before in enumerate(self._owners):
            wanted = claims[block]
            if len(set(wanted.values())) > 1:
                self.report("NoUseAfterFree", f"{' and '.join(wanted)} are given the same block")
            tag = next(iter(wanted.values()), self._free_tag)
            # One step can free a request's blocks, and give them back in another order.
            if tag != self._tags[block] or (wanted and before.keys().isdisjoint(wanted)):
                self._change_hands(block, tag)
            self._owners[block] = {owner: before.get(owner, now) for owner in wanted}

    def observe_load(self, request_id: str | None, rank: int, blocks: Iterable[int]) -> None:
        """Tags miss a load whose source and target have both gone to the same other request."""
        for block in blocks:
            if request_id in self._owners[block]:
                self._loaded[block].add(rank)
            else:
                detail = f"a load lands in a block that {request_id} has lost"
                self.report("NoUseAfterFree", detail)

    def observe_store(self, request_id: str, blocks: list[int]) -> bool:
        """Judge whole blocks that are copied out as a request's. Returns whether they are right."""
        is_right = all(self.index_of(request_id, block) is not None for block in blocks)
        if not is_right:
            self.report("RightKV", f"KV that is not {request_id}'s own is stored under its key")
        return is_right

    def index_of(self, request_id: str, block: int) -> int | None:
        """Which of a request's blocks this is, if it has all that the request put there."""
        cache, size = self._caches[0], self._caches[0].block_size
        for index in self._indexes[request_id, block]:
            end = (index + 1) * size
            whole = Work(request_id, self._prompts[request_id], [block] * (index + 1), end, end)
            if (cache.read(whole) == cache.expected(whole))[:, -size:, :, :-1].all():
                return index
        return None

    def observe_scheduled(self, batch: list[Work]) -> int:
        """Returns the time, to be given to `forward`."""
        for work in batch:
            if any(work.request_id not in self._owners[block] for block in work.blocks):
                detail = f"the forward pass of {work.request_id} uses a block that it lost"
                self.report("NoUseAfterFree", detail)
        return next(self._time)

    def forward(self, batch: list[Work], rank: int, scheduled_at: int) -> None:
        """Run a pass on one rank. Writes come first: a prefix hit can be on the same batch."""
        cache = self._caches[rank]
        stale = [work for work in batch if self._lost(work, work.blocks, scheduled_at)]
        for work in batch:
            if work in stale:
                self._check_stale_write(work, rank, scheduled_at)
                cache.forward(work, is_owner=False)
            else:
                cache.forward(work)
        for work in batch:
            name = work.request_id
            wrong = cache.read(work) != cache.expected(work)[:, : work.start]
            if wrong[..., :-1].any():
                if work in stale:
                    self._wrong_if_delivered.add(name)
                else:
                    self.report("RightKV", f"{name} attends to KV that is not its own")
            if wrong[..., -1].any() and work not in stale:
                detail = f"{name} uses KV copied from a block that it did not own"
                self.report("NoUseAfterFree", detail)

    def observe_delivered(self, request_ids: Iterable[str]) -> None:
        """Judge the requests that got a token from the last pass. The others' were dropped."""
        for name in sorted(self._wrong_if_delivered.intersection(request_ids)):
            self.report("RightKV", f"{name} gets a token from blocks that it had lost")
        self._wrong_if_delivered.clear()

    def _lost(self, work: Work, blocks: list[int], since: int) -> list[int]:
        """The blocks that the request has lost since then, even if it has them again."""
        return [b for b in blocks if self._owners[b].get(work.request_id, math.inf) > since]

    def _check_stale_write(self, work: Work, rank: int, scheduled_at: int) -> None:
        """The device runs passes in order, so a later pass mends this one's write. No load does."""
        size = self._caches[rank].block_size
        written = work.blocks[work.start // size : -(-work.end // size)]
        for block in self._lost(work, written, scheduled_at):
            owners = self._owners[block]
            if rank in self._loaded[block] and min(owners.values()) > scheduled_at:
                detail = f"a stale pass of {work.request_id} overwrites the load of {min(owners)}"
                self.report("NoUseAfterFree", detail)

    def _check_tags(self, cache: KVCache) -> None:
        tags = cache.tags()
        for block in np.flatnonzero((tags != self._tags[:, None]).any(axis=1)).tolist():
            foreign = set(tags[block].tolist()) - {self._tags[block]}
            if not self._owners[block]:
                self.report("NoUseAfterFree", "a transfer wrote into a free block")
            # Its owner's own load may bring any tag, and is judged if it is used.
            elif foreign & self._former_tags[block] and not self._loaded[block]:
                detail = f"a former owner's load overwrote {min(self._owners[block])}'s block"
                self.report("NoUseAfterFree", detail)

    def _change_hands(self, block: int, tag: int) -> None:
        """The KV stays as it is, since the prefix cache may still offer it."""
        if self._owners[block]:
            self._former_tags[block].add(self._tags[block])
        self._tags[block] = tag
        self._loaded[block].clear()
        for cache in self._caches:
            cache.tag(block, tag)

    def report(self, prop: str, detail: str) -> None:
        self._journal.report(prop, self._component, detail)
