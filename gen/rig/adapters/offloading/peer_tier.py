"""A secondary tier in memory, which uses vLLM's interface for tiers as the peer-to-peer one does.

It takes nothing until a follow-up asks it to. It notes where the manager breaks that interface.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from vllm.v1.kv_offload.base import LookupResult, Medium, OffloadPolicy, ReqContext
from vllm.v1.kv_offload.tiering.backpressure import BackpressureDetector
from vllm.v1.kv_offload.tiering.base import (
    JobResult,
    SecondaryTierManager,
    SecondaryTierRequestContext,
)

_SLOW_SECONDS = 3600
_MOST_CLAIMS = 40  # of one peer's request, after which the peer gives up
_PEER = "a peer's request"


class Detector(BackpressureDetector):
    """One store that is slow or fails is pressure. vLLM's own goes by the wall clock."""

    is_on = False

    def on_store_completed(self, elapsed_s: float, num_bytes: int) -> None:
        self.is_on |= elapsed_s > _SLOW_SECONDS / 2

    def on_store_failed(self) -> None:
        self.is_on = True

    def is_under_pressure(self) -> bool:
        return self.is_on

    def reset(self) -> None:
        self.is_on = False


class PeerTier(SecondaryTierManager):
    allows_deferred_primary = True
    medium = Medium.STORAGE

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.policy: str | None = None  # an OffloadPolicy's name, for the next requests
        self.next_store: str | None = None  # "slow" or "fails"
        self.fails_next_load = False  # and goes on writing, until `end_writes`
        self.chunks: dict[bytes, bytes] = {}  # that it offers
        self.given: dict[str, dict[bytes, bytes]] = defaultdict(dict)  # by request id
        self.served: dict[bytes, bytes] = {}  # to the peer
        self.open: dict[str, bool] = {}  # the requests, and whether it takes their stores
        self.mistakes: list[tuple[str, str]] = []  # properties and details
        self.jobs_done = 0
        self._held: list[tuple[Any, dict[bytes, bytes]]] = []  # with what a store's chunks held
        self._results: list[JobResult] = []
        self._writing: list[tuple[Any, threading.Event]] = []
        self._asked: list[bytes] = []
        self._claims = 0

    def ask(self, keys: Iterable[bytes]) -> None:
        """A peer wants these from the other tiers."""
        self._asked, self._claims, self.served = list(keys), 0, {}

    def run(self) -> None:
        held, self._held = self._held, []
        for job, submitted in held:
            self._results.append(
                self._load(job) if job.is_promotion else self._store(job, submitted)
            )
        self.jobs_done += len(held)

    def end_writes(self) -> None:
        for chunk_ids, has_ended in self._writing:
            self._memory[chunk_ids] = 1
            has_ended.set()
        self._writing.clear()

    # What the manager calls.

    def on_new_request(self, req_context: Any) -> Any:
        if req_context.req_id == _PEER:
            self.mistakes.append(("ReportedOnce", "a tier is told of its own peer's request"))
        self.open[req_context.req_id] = bool(self.policy)
        policy = OffloadPolicy[self.policy or "CHUNK_LEVEL"]
        return SecondaryTierRequestContext(policy=policy, receives_stores=bool(self.policy))

    def on_request_finished(self, req_context: Any) -> None:
        if self.open.pop(req_context.req_id, None) is None:
            detail = f"a tier is told that {req_context.req_id} has ended, and does not have it"
            self.mistakes.append(("ReportedOnce", detail))

    def lookup(self, key: bytes, req_context: Any) -> Any:
        if req_context.req_id == _PEER:
            self.mistakes.append(("ReportedOnce", "a tier is asked for what its own peer wants"))
        elif not req_context.load_tier_filter.allows(self.medium, self.locality):
            detail = f"{req_context.req_id} is looked up in a tier that kv_load_tiers leaves out"
            self.mistakes.append(("WithinLimits", detail))
        return LookupResult.HIT if key in self.chunks else LookupResult.MISS

    def submit_store(self, job_metadata: Any) -> None:
        name = job_metadata.req_context.req_id
        if not self.open.get(name):
            detail = f"a tier gets a store of {name}, which has ended or which it has declined"
            self.mistakes.append(("WithinLimits", detail))
        if self.bp_detector.is_on:
            self.mistakes.append(("WithinLimits", "a tier gets a store under back pressure"))
        self._held.append((job_metadata, self._read(job_metadata)))

    def submit_load(self, job_metadata: Any) -> None:
        self._held.append((job_metadata, {}))

    def get_finished_jobs(self) -> list[Any]:
        results, self._results = self._results, []
        return results

    def drain_jobs(self) -> None:
        self.run()
        self.end_writes()

    def has_pending_work(self) -> bool:
        return bool(self._asked)

    def serve_external_requests(self, parent: Any) -> None:
        if not self._asked:
            return
        context = ReqContext(req_id=_PEER)
        if not self._claims:
            parent.on_new_request(context)
        self._claims += 1
        found = [key for key in self._asked if parent.lookup(key, context) is LookupResult.HIT]
        claim = parent.claim_hits(self._asked, context)
        pinned = self._read(claim.job) if claim.job else {}
        if claim.job:
            parent.on_demand(list(pinned), claim.job.submit_time)
            self._held.append((claim.job, pinned))
        rest = [*claim.pending_keys, *claim.rejected_keys]
        is_whole = sorted([*pinned, *rest, *claim.missing_keys]) == sorted(self._asked)
        if not (is_whole and pinned.keys() >= set(found)):
            self.mistakes.append(("ReportedOnce", "a peer's claim does not account for each chunk"))
        self._asked = rest if self._claims < _MOST_CLAIMS else []
        if not self._asked:
            parent.on_request_finished(context)

    @property
    def _memory(self) -> Any:
        """The CPU tier's, by chunk. A view that was kept would stop it from closing."""
        return np.asarray(self._primary_kv_view).view(np.uint8)

    def _read(self, job: Any) -> dict[bytes, bytes]:
        return {k: self._memory[n].tobytes() for k, n in zip(job.keys, job.chunk_ids, strict=True)}

    def _store(self, job: Any, submitted: dict[bytes, bytes]) -> Any:
        if self._read(job) != submitted:
            self.mistakes.append(("NoUseAfterFree", "a chunk is reused while a tier reads it"))
        name, how, self.next_store = job.req_context.req_id, self.next_store, None
        (self.served if name == _PEER else self.given[name]).update(submitted)
        finished_at = job.submit_time + _SLOW_SECONDS if how == "slow" else None
        return JobResult(job.job_id, success=how != "fails", finished_at=finished_at)

    def _load(self, job: Any) -> Any:
        if not job.materialize():
            return JobResult(job.job_id, success=True)
        if self.fails_next_load and len(job.keys):
            self.fails_next_load = False
            self.chunks.clear()
            self._writing.append((job.chunk_ids, has_ended := threading.Event()))
            return JobResult(job.job_id, success=False, deferred_release=has_ended)
        for key, chunk_id in zip(job.keys, job.chunk_ids, strict=True):
            self._memory[chunk_id].flat = np.frombuffer(self.chunks[key], np.uint8)
        return JobResult(job.job_id, success=True)
