"""RightKV and NoUseAfterFree, from the bytes in the KV cache."""

import zlib

from gen.rig.journal import Journal
from gen.rig.model import KVCache, Work, owner_tag


class ContentMonitor:
    def __init__(
        self, engine: str, journal: Journal, cache: KVCache, prompts: dict[str, list[int]]
    ) -> None:
        self._component, self._journal = f"{engine} worker", journal
        self._cache, self._prompts = cache, prompts
        # It differs between engines, so that even a copy of a free block shows.
        self._free_tag = -1 - zlib.crc32(engine.encode()) % 1000
        self._owners: dict[int, str | None] = dict.fromkeys(range(len(cache.tensors[0])))
        self._former_tags: dict[int, set[float]] = {block: set() for block in self._owners}
        for block in self._owners:
            cache.tag(block, self._free_tag)

    def observe_owners(self, owners: dict[int, str]) -> None:
        tags = self._cache.tags()
        for block, before in self._owners.items():
            foreign = tags[block] - {self._tag(before)}
            if foreign and before is None:
                self._report("NoUseAfterFree", "a transfer wrote into a free block")
            elif foreign & self._former_tags[block]:
                self._report("NoUseAfterFree", f"a former owner's load overwrote {before}'s block")
            if (owner := owners.get(block)) != before:
                if before:
                    self._former_tags[block].add(self._tag(before))
                self._owners[block] = owner
                self._cache.tag(block, self._tag(owner))

    def _tag(self, owner: str | None) -> int:
        return owner_tag(self._prompts[owner]) if owner else self._free_tag

    def observe_load(self, request_id: str | None, block: int) -> None:
        """Tags miss a load whose source and target have both gone to the same other request."""
        if request_id is None or self._owners[block] != request_id:
            self._report("NoUseAfterFree", f"a load lands in a block that {request_id} has lost")

    def observe_forward(self, work: Work) -> None:
        name = work.request_id
        wrong = self._cache.read(work) != self._cache.expected(work)[:, : work.start]
        if wrong[..., :-1].any():
            self._report("RightKV", f"{name} attends to KV that is not its own")
        if wrong[..., -1].any():
            self._report(
                "NoUseAfterFree", f"{name} uses KV copied from a block that it did not own"
            )
        if any(self._owners[block] != name for block in work.blocks):
            self._report("NoUseAfterFree", f"the forward pass of {name} uses a block that it lost")

    def _report(self, prop: str, detail: str) -> None:
        self._journal.report(prop, self._component, detail)
