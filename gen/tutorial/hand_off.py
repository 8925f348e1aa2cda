"""Adds P/D to the cache. P holds its blocks until D asks for them, and then writes them to a file.

The two sides talk through empty files, named by a random token:

    offer   P has the blocks. It removes this once it has written them, or has given up.
    want    D has blocks to load into.
    drop    D will never ask.
"""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from vllm.v1.request import RequestStatus

from gen.tutorial.cache import CacheConnector, Load, Plan, Save

LEASE_SECONDS = 60


@dataclass
class HandOffPlan(Plan):
    offers: dict[str, Save] = field(default_factory=dict)  # by token
    pulls: dict[str, Load] = field(default_factory=dict)


class HandOffConnector(CacheConnector):
    plan: HandOffPlan

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self.plan = HandOffPlan()
        self.clock: Callable[[], float] = time.monotonic
        self.offers: dict[str, tuple[Save, float]] = {}  # each with its deadline
        self.pulls: dict[str, Load] = {}

    # The scheduler half

    def cached_part(self, request: Any) -> tuple[str, int]:
        return ("", 0) if request.kv_transfer_params else super().cached_part(request)

    def get_num_new_matched_tokens(self, request: Any, computed: int) -> tuple[int | None, bool]:
        if not (request.kv_transfer_params or {}).get("do_remote_prefill"):
            return super().get_num_new_matched_tokens(request, computed)
        return request.num_prompt_tokens - computed, True

    def update_state_after_alloc(self, request: Any, blocks: Any, tokens: int) -> None:
        if not (token := self.claim(request)):
            super().update_state_after_alloc(request, blocks, tokens)
        elif not tokens:
            self.drop(token)
        else:
            first = (request.num_prompt_tokens - tokens) // self.block_size
            places = dict(list(enumerate(blocks.get_block_ids()[0]))[first:])
            self.plan.pulls[token] = Load(request.request_id, f"{token}.data", places, True)

    def claim(self, request: Any) -> str | None:
        """P's parameters are good for one load. After a preemption, D computes."""
        params = request.kv_transfer_params or {}
        if not params.pop("do_remote_prefill", False):
            return None
        return uuid.UUID(params["token"]).hex  # It comes from outside, and becomes a file's name.

    def drop(self, token: str) -> None:
        """A rejection can follow a load, when P has no offer left and will not look."""
        self.store.mark(f"{token}.drop")
        if not self.store.has(f"{token}.offer"):
            self.store.remove(f"{token}.drop")

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, Any]:
        if token := self.claim(request):
            self.drop(token)  # abort-releases-peer
        answer = super().request_finished(request, block_ids)
        is_complete = request.status in (
            RequestStatus.FINISHED_LENGTH_CAPPED,
            RequestStatus.FINISHED_STOPPED,
        )
        if not (is_complete and (request.kv_transfer_params or {}).get("do_remote_decode")):
            return answer
        token = uuid.uuid4().hex
        self.store.mark(f"{token}.offer")
        self.plan.offers[token] = Save(request.request_id, f"{token}.data", block_ids)
        return True, {"do_remote_prefill": True, "token": token}  # hand-off-keeps-blocks

    # The worker half

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        super().start_load_kv(forward_context, **kwargs)
        plan = self._get_connector_metadata()
        for token, save in plan.offers.items():
            self.offers[token] = save, self.clock() + LEASE_SECONDS
        for token, load in plan.pulls.items():
            self.store.mark(f"{token}.want")
            self.pulls[token] = load

    def export(self, save: Save) -> None:
        self.save(save)
        self.store.remove(*(save.file.replace(".data", end) for end in (".offer", ".drop")))

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        for token, (save, deadline) in list(self.offers.items()):
            if self.store.has(f"{token}.want"):
                self.saves[save.request_id] = self.thread.submit(self.export, save)
            elif self.store.has(f"{token}.drop") or self.clock() > deadline:  # hold-expires
                self.store.remove(f"{token}.offer", f"{token}.drop")
            else:
                continue
            del self.offers[token]
            self.held.add(save.request_id)
        for token, load in list(self.pulls.items()):
            if not self.store.has(f"{token}.offer"):  # If P gave up, the load finds no file.
                self.store.remove(f"{token}.want")
                self.loads[load.request_id] = self.thread.submit(self.load, load)
                del self.pulls[token]
        return super().get_transfer_results(finished_req_ids)
