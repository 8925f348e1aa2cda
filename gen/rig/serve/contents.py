"""RightKV from log probabilities, and NoUseAfterFree from who owns the blocks of each transfer."""

import contextlib
import itertools
import math
from collections.abc import Iterable
from typing import Any

from gen.rig.journal import Journal
from gen.rig.model import Work
from gen.rig.monitors.contents import ContentMonitor
from gen.rig.monitors.pool import Pool
from gen.rig.serve.completions import TOLERANCE, Token
from gen.rig.serve.words import Words


class ServedContents(ContentMonitor):
    """The KV is a real model's, so no value in it says whose it is."""

    def __init__(
        self, engine: str, journal: Journal, prompts: dict[str, list[int]], words: Words
    ) -> None:
        self._words = words
        self._component, self._journal, self._prompts = f"{engine} worker", journal, prompts
        self._tables: dict[str, tuple[list[int], ...]] = {}
        self._misloaded: set[str] = set()
        self._loaded_for: dict[int, str | None] = {}  # by block, until a forward pass uses it
        self._sampled_at: dict[tuple[str, int], int] = {}  # by request and token, a step

    def owners(self, block: int) -> list[str]:
        return [each for each, groups in self._tables.items() if any(block in g for g in groups)]

    def observe_owners(self, pool: Pool) -> None:
        self._tables = pool.groups

    def observe_load(self, request_id: str | None, rank: int, blocks: Iterable[int]) -> None:
        self._loaded_for |= (landed := dict.fromkeys(blocks, request_id))
        if any(request_id not in self.owners(block) for block in landed):
            self.report("NoUseAfterFree", f"a load lands in a block that {request_id} has lost")

    def observe_source(self, request_id: str, peer: "ServedContents", blocks: list[int]) -> None:
        """A load is judged if it is used, since one for a request that has ended hurts nobody."""
        prompt = self._prompts[request_id]
        for block in blocks:
            theirs = [peer._prompts[each] for each in peer.owners(block)]
            if not any(prompt[: len(each)] == each[: len(prompt)] for each in theirs):
                self._misloaded.add(request_id)

    def observe_store(self, request_id: str, blocks: list[int], rank: int = 0) -> bool:
        """It is wrong if a prompt that begins otherwise was loaded there. Else its load tells."""
        loaded = (self._prompts.get(self._loaded_for.get(block) or "") for block in blocks)
        is_right = all(each[0] == self._prompts[request_id][0] for each in loaded if each)
        if not is_right:
            self.report("RightKV", f"KV that is not {request_id}'s own is stored under its key")
        return is_right

    def as_its_own(self, request_id: str, blocks: list[int], rank: int = 0) -> Any:
        return contextlib.nullcontext()

    def observe_scheduled(self, batch: list[Work]) -> int:
        return 0

    def forward(self, batch: list[Work], rank: int, scheduled_at: int) -> None:
        for work in batch:
            name = work.request_id
            for block in itertools.chain(*work.tables):
                self._loaded_for.pop(block, None)
            self._sampled_at[name, work.end - len(self._prompts[name])] = len(self._journal.steps)
            if name in self._misloaded and work.start and work.end > work.start:
                detail = f"{name} uses KV copied from a block that it did not own"
                self.report("NoUseAfterFree", detail)
            self._misloaded.discard(name)

    def observe_output(self, scheduled_at: int) -> None:
        pass

    def observe_delivered(self, request_ids: Iterable[str]) -> None:
        pass

    def judge_answer(self, request_id: str, given: list[Token], expected: list[Token]) -> None:
        """A violation is at the step of the pass that sampled the first wrong token."""
        for token, (ours, theirs) in enumerate(zip(given, expected, strict=True)):
            pairs = zip(ours.logprobs, theirs.logprobs, strict=True)
            if wrong := [p for p in pairs if not math.isclose(*p, rel_tol=0, abs_tol=TOLERANCE)]:
                sign = self._words.of_answer(self._prompts[request_id], ours.id, theirs.id) or (
                    f"a log probability is {wrong[0][0]:.4f}, and {wrong[0][1]:.4f}"
                )
                detail = f"{request_id} attends to KV that is not its own: {sign} with no connector"
                step = self._sampled_at.get((request_id, token))
                self._journal.report("RightKV", self._component, detail, step)
                return
