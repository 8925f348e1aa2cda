"""RightKV and NoUseAfterFree, from the bytes in the KV cache of each rank."""

import contextlib
import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gen.rig import model
from gen.rig.journal import Journal
from gen.rig.model import KVCache, LayerCache, Values, Work
from gen.rig.monitors.pool import Pool

LOST_BLOCKS = " gets a token from blocks that it had lost"


class ContentMonitor:
    """Follows who owns each block, and judges each forward pass on each rank."""

    runs_hooks = False  # If so a pass cannot wait on the device: the hooks need its KV.

    def __init__(
        self, engine: str, journal: Journal, caches: list[KVCache], prompts: dict[str, list[int]]
    ) -> None:
        self._component, self._journal = f"{engine} worker", journal
        self._caches, self._prompts = caches, prompts
        self._time = itertools.count()
        blocks, size = caches[0].blocks, caches[0].block_size
        self._groups = {layer.group: layer for layer in caches[0].layers}  # a layer of each
        # It differs between engines, so that even a copy of a free block shows.
        self._free_tags = np.full(size, -1 - zlib.crc32(engine.encode()) % 1000, np.float32)
        self._tables: dict[str, tuple[list[int], ...]] = {}
        # By block. One in the prefix cache has any number of owners, each since some time.
        self._owners: list[dict[str, int]] = [{} for _ in range(blocks)]
        self._tags = np.tile(self._free_tags, (blocks, 1))
        # By request and block: each group that it has been in, and the position where it ended.
        self._places: dict[tuple[str, int], set[tuple[int, int]]] = defaultdict(set)
        self._former_tags: dict[int, dict[float, Any]] = defaultdict(dict)  # by their last
        self._loaded: dict[int, set[int]] = defaultdict(set)  # the ranks that its owner loaded
        # By the time of a pass, the requests that must get no token from it, and why.
        self._wrong_if_delivered: dict[int, dict[str, str]] = defaultdict(dict)
        self._ended: list[int] = []  # the passes whose output the scheduler has
        for rank, cache in enumerate(caches):
            cache.shard(rank, len(caches))
            for block in range(blocks):
                cache.tag(block, self._free_tags)

    def observe_owners(self, pool: Pool) -> None:
        self._check_for_writes(pool)
        if pool.groups == self._tables:
            return
        self._tables, now = pool.groups, next(self._time)
        claims: dict[int, dict[str, tuple[int, Any]]] = defaultdict(dict)
        for owner, tables in pool.groups.items():
            for group, table in enumerate(tables):
                for index, block in enumerate(table):
                    if block in pool.references:
                        end = (index + 1) * self._groups[group].block_size
                        claims[block][owner] = group, self._owner_tags(owner, group, end)
                        self._places[owner, block].add((group, end))
        for block, before in enumerate(self._owners):
            wanted = claims[block]
            if not (wanted or before):
                continue
            if len({(group, tags[-1]) for group, tags in wanted.values()}) > 1:
                self.report("NoUseAfterFree", f"{' and '.join(wanted)} are given the same block")
            _, tags = next(iter(wanted.values()), (0, self._free_tags))
            # One step can free a request's blocks, and give them back in another order.
            if tags[-1] != self._tags[block, -1] or before.keys().isdisjoint(wanted):
                self._change_hands(block, tags)
            self._owners[block] = {owner: before.get(owner, now) for owner in wanted}

    def observe_load(self, request_id: str | None, rank: int, blocks: Iterable[int]) -> None:
        """Tags miss a load whose source and target have both gone to the same other request."""
        for block in blocks:
            if request_id in self._owners[block]:
                self._loaded[block].add(rank)
            else:
                detail = f"a load lands in a block that {request_id} has lost"
                self.report("NoUseAfterFree", detail)

    def observe_store(self, request_id: str, blocks: list[int], rank: int = 0) -> bool:
        """Judge whole blocks that are copied out as a request's. Returns whether they are right."""
        is_right = all(self._place_of(request_id, block, rank) for block in blocks)
        if not is_right:
            self.report("RightKV", f"KV that is not {request_id}'s own is stored under its key")
        return is_right

    @contextlib.contextmanager
    def as_its_own(self, request_id: str, blocks: list[int], rank: int = 0) -> Iterator[None]:
        """For a store that may read blocks that its request has lost, as long as they are intact.

        What is copied inside gets the tags that the blocks had while they were the request's.
        """
        cache = self._caches[rank]
        before = cache.tags()[:, 0].copy()
        for block in blocks:
            if place := self._place_of(request_id, block, rank):
                cache.tag(block, self._owner_tags(request_id, *place))
        try:
            yield
        finally:
            for block in blocks:
                cache.tag(block, before[block])

    def observe_scheduled(self, batch: list[Work]) -> int:
        """Returns the time, to be given to `forward` and `observe_output`."""
        now = next(self._time)
        for work in batch:
            if self._lost(work, self._caches[0].in_use(work), now):
                detail = f"the forward pass of {work.request_id} uses a block that it lost"
                self.report("NoUseAfterFree", detail)
            for group, (position, block) in work.checkpoints.items():
                self._places[work.request_id, block].add((group, position))
        return now

    def forward(self, batch: list[Work], rank: int, scheduled_at: int) -> None:
        """Run a pass on one rank.

        A state is read before it is written. Attention's writes come first: a prefix hit can be on
        the same batch.
        """
        cache = self._caches[rank]
        stale = [work for work in batch if self._lost(work, cache.in_use(work), scheduled_at)]

        def judge(layers: list[LayerCache]) -> None:
            for work, layer in itertools.product(batch, layers):
                if work.start:
                    self._judge(work, layer.attended(work), scheduled_at, is_stale=work in stale)

        judge(cache.states)
        for work in batch:
            if work in stale:
                self._check_stale_write(work, rank, scheduled_at)
                cache.forward(work, is_owner=False)
            else:
                cache.forward(work)
        judge(cache.attention)
        for work in batch:
            # NIXL cuts a Mamba prompt's last token on P, and a drafter tags that position wrongly.
            is_cut = len(work.prompt) < len(self._prompts[work.request_id])
            if is_cut and work.lookahead and work not in stale:
                for block in cache.written(work):
                    cache.tag(block, self._tags[block])

    def observe_output(self, scheduled_at: int) -> None:
        """The scheduler takes the output of this pass."""
        self._ended.append(scheduled_at)

    def observe_delivered(self, request_ids: Iterable[str]) -> None:
        """Judge the requests that got a token from that output. The others' were dropped."""
        delivered = set(request_ids)
        while self._ended:
            for name, detail in sorted(
                self._wrong_if_delivered.pop(self._ended.pop(0), {}).items()
            ):
                self._judge_delivery(name, detail, is_delivered=name in delivered)

    def report(self, prop: str, detail: str) -> None:
        self._journal.report(prop, self._component, detail)

    def _judge(self, work: Work, attended: Values, scheduled_at: int, *, is_stale: bool) -> None:
        name, wrong = work.request_id, attended.read() != attended.values
        if not wrong.any():
            return
        if wrong[..., :-1].any():
            if is_stale:
                self._wrong_if_delivered[scheduled_at][name] = name + LOST_BLOCKS
            else:
                self.report("RightKV", self._wrong_kv(work, attended))
        # A state may be in a block of no request's, and its request's other groups have tags.
        has_tags = not (attended.layer.is_state or model.NULL_BLOCK in attended.index[0])
        if wrong[..., -1].any() and has_tags and not is_stale:
            self.report("NoUseAfterFree", f"{name} uses KV copied from a block that it did not own")

    def _judge_delivery(self, name: str, detail: str, *, is_delivered: bool) -> None:
        if is_delivered:
            self.report("RightKV", detail)

    def _wrong_kv(self, work: Work, attended: Values) -> str:
        name, layer = work.request_id, attended.layer.layer
        if nulls := np.count_nonzero(attended.index[0] == model.NULL_BLOCK):
            is_last = work.start == len(work.prompt) - 1
            token = "its prompt's last token" if is_last else f"position {work.start}"
            return f"{name} reads {nulls} of its slots from the null block, for {token}"
        detail = f"{name} attends to KV that is not its own"
        if layer.is_draft:
            return f"{detail} (draft)"
        if len(self._groups) > 1:
            detail += f" ({layer.kind})"
        if attended.layer.is_state:
            return detail
        _, parts, _, slots = attended.index
        wrong = attended.read() != attended.values
        begins_wrong = wrong[(parts == 0) & (slots == 0), :, :-1].any()
        return detail if begins_wrong else f"{detail}, though each block begins right"

    def _owner_tags(self, owner: str, group: int, end: int) -> Any:
        """P, D and all who share a position give it the same tag, whatever their block sizes."""
        size = len(self._free_tags)
        if self._groups[group].is_state:
            return model.digests(self._prompts[owner], 1).repeat(size)
        return model.digests(self._prompts[owner], end)[-size:]

    def _place_of(self, request_id: str, block: int, rank: int) -> tuple[int, int] | None:
        """Which of a request's blocks this is, if it has all that the request put there."""
        prompt, layers = self._prompts[request_id], self._caches[rank].layers
        for group, end in self._places[request_id, block]:
            of_group = (each for each in layers if each.group == group)
            if all(each.whole_block(prompt, block, end).are_there() for each in of_group):
                return group, end
        return None

    def _lost(self, work: Work, blocks: Iterable[int], since: int) -> list[int]:
        """The blocks that the request has lost since then, even if it has them again."""
        return [b for b in blocks if self._owners[b].get(work.request_id, math.inf) > since]

    def _check_stale_write(self, work: Work, rank: int, scheduled_at: int) -> None:
        """The device runs passes in order, so a later pass mends this one's write. No load does."""
        for block in self._lost(work, self._caches[rank].written(work), scheduled_at):
            owners = self._owners[block]
            if rank in self._loaded[block] and min(owners.values()) > scheduled_at:
                detail = f"a stale pass of {work.request_id} overwrites the load of {min(owners)}"
                self.report("NoUseAfterFree", detail)

    def _check_for_writes(self, pool: Pool) -> None:
        """A transfer that lands where it should not brings other tags."""
        for cache in self._caches:
            tags = cache.tags()
            foreign = tags != self._tags[:, None]
            for block in np.flatnonzero(foreign.any(axis=(1, 2))).tolist():
                if not self._owners[block]:
                    self.report("NoUseAfterFree", "a transfer wrote into a free block")
                # Its owner's own load may bring any tag, and is judged if it is used.
                elif not self._loaded[block] and any(
                    (foreign[block] & (tags[block] == former)).any()
                    for former in self._former_tags[block].values()
                ):
                    detail = f"a former owner's load overwrote {min(self._owners[block])}'s block"
                    self.report("NoUseAfterFree", detail)

    def _change_hands(self, block: int, tags: Any) -> None:
        """The KV stays as it is, since the prefix cache may still offer it."""
        if self._owners[block]:
            self._former_tags[block][self._tags[block, -1]] = self._tags[block].copy()
        self._tags[block] = tags
        self._loaded[block].clear()
        self._retag(block)

    def _retag(self, block: int) -> None:
        for cache in self._caches:
            cache.tag(block, self._tags[block])
