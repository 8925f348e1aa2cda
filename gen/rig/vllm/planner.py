"""What a model runner keeps of its requests, from what the scheduler sends alone."""

from dataclasses import dataclass
from typing import Any

from gen.rig.layouts import Model
from gen.rig.model import SAMPLED_TOKEN, Work
from gen.rig.vllm import frontend

_PLACEHOLDER, _WRONG_TOKEN = -1, SAMPLED_TOKEN + 1


@dataclass
class _Request:
    prompt: list[int]  # with the tokens that it had sampled before a preemption
    tables: tuple[list[int], ...]
    last: Work | None = None


class Planner:
    def __init__(self, model: Model, drafts: int) -> None:
        self._model, self._drafts = model, drafts
        self._requests: dict[str, _Request] = {}
        self._state_indexes: dict[str, int] = {}

    def plan(self, scheduled: Any) -> list[Work]:
        starts = self._update_requests(scheduled)
        indexes = self._state_indexes
        preempted = getattr(scheduled, "preempted_req_ids", None) or set()
        for gone in scheduled.finished_req_ids | preempted:
            indexes.pop(gone, None)
        for each in starts:
            indexes.setdefault(each, min(set(range(len(indexes) + 1)) - set(indexes.values())))
        return [
            self._work(each, starts[each], scheduled) for each in scheduled.num_scheduled_tokens
        ]

    def drafts_after(self, work: Work) -> list[int]:
        """The drafter's guesses. Its mistakes include the last position of every block."""
        positions = range(work.accepted_end + 1, work.accepted_end + 1 + self._drafts)
        is_wrong = [self._model.rejects_drafts and (p % 4 == 3 or p % 5 == 0) for p in positions]
        return [_WRONG_TOKEN if each else SAMPLED_TOKEN for each in is_wrong]

    def _update_requests(self, scheduled: Any) -> dict[str, int]:
        """Returns how many tokens the scheduler takes each request to have computed."""
        starts = {}
        for new in scheduled.scheduled_new_reqs:
            prompt = frontend.model_inputs(new)
            prompt = prompt + (getattr(new, "prefill_token_ids", None) or [])[len(prompt) :]
            self._requests[new.req_id] = _Request(prompt, tuple(map(list, new.block_ids)))
            starts[new.req_id] = new.num_computed_tokens
        cached = scheduled.scheduled_cached_reqs
        for index, request_id in enumerate(cached.req_ids):
            request = self._requests[request_id]
            if _is_resumed(cached, index):
                request.tables, request.last = tuple([] for _ in request.tables), None
            if more := cached.new_block_ids[index]:
                request.tables = tuple(a + b for a, b in zip(request.tables, more, strict=True))
            starts[request_id] = cached.num_computed_tokens[index]
        return starts

    def _work(self, request_id: str, start: int, scheduled: Any) -> Work:
        request = self._requests[request_id]
        drafts, last = scheduled.scheduled_spec_decode_tokens.get(request_id, []), request.last
        after_drafts = None
        # With async scheduling the scheduler knows neither the last pass's verdict nor its drafts.
        if last and last.drafts and start >= last.accepted_end:
            start, after_drafts = last.accepted_end, (last.end, last.drafts - last.rejected)
        if last and last.samples and _PLACEHOLDER in drafts:
            drafts = self.drafts_after(last)[: len(drafts)]
        wrong = [index for index, token in enumerate(drafts) if token != SAMPLED_TOKEN]
        end = start + scheduled.num_scheduled_tokens[request_id]
        is_drafting = self._model.has_draft_layer and end - len(drafts) >= len(request.prompt)
        checkpoints = getattr(scheduled, "mamba_prefill_checkpoints", None) or {}
        request.last = Work(
            request_id,
            request.prompt,
            request.tables,
            start,
            end,
            self._state_indexes[request_id],
            drafts=len(drafts),
            rejected=len(drafts) - wrong[0] if wrong else 0,
            lookahead=self._drafts - 1 if is_drafting else 0,
            after_drafts=after_drafts,
            checkpoints={
                group: (start + of_group[request_id][0], of_group[request_id][1])
                for group, of_group in checkpoints.items()
                if request_id in of_group
            },
        )
        return request.last


def _is_resumed(cached: Any, index: int) -> bool:
    """A release with neither field sends a resumed request as a new one."""
    if hasattr(cached, "resumed_req_ids"):
        return cached.req_ids[index] in cached.resumed_req_ids
    return hasattr(cached, "resumed_from_preemption") and cached.resumed_from_preemption[index]
