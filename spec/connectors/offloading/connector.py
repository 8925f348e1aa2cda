"""offloading/scheduler.py and offloading/worker.py: both halves of the connector."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from model import say
from spec.connectors.offloading import copier, manager, zeroing
from spec.connectors.offloading.components import SCHEDULER_HALF, WORKER_HALF
from spec.connectors.offloading.settings import (
    DRAINS_FINISHED,
    FENCES_EVERY_ALLOCATION,
    FLUSH_SKIPS_NEW_LOADS,
    FLUSHES_BEFORE_ZEROING,
    FLUSHES_ON_DEVICE,
    FLUSHES_PREEMPTED,
    HOLDS_UNDER_STORE,
    LOOKUP_RESTARTS_STORES,
    STORES_ON_PREEMPTION,
    TRACKS_JOBS,
    ZEROES_BLOCKS,
)
from spec.connectors.offloading.state import Job, Offloads, Presence, Stage, Tracker
from spec.frame.reports import report_received
from spec.frame.sizes import IDS, MAX_TOKENS, NAMES, prompt_of
from spec.vllm import request_queue
from spec.vllm.components import ITS_WORKER
from spec.vllm.engine import Connector, Engine, Match, Request, Status


@dataclass(frozen=True)
class OffloadingConnector(Connector):
    name: str  # of its engine, in traces
    engine: Callable[[Any], Engine]

    # The scheduler half

    def on_new_request(self, s: Offloads, r: int) -> None:
        s.offloading.trackers[r].is_known = True

    def get_num_new_matched_tokens(self, s: Offloads, r: int) -> Match:
        """A lookup pins nothing. It is put off while the request or its chunk has a job."""
        tracker, presence = s.offloading.trackers[r], s.offloading.tier[prompt_of(r)].presence
        tracker.block = None
        tracker.was_offered &= not LOOKUP_RESTARTS_STORES
        if self.awaits_lookup(s, r):
            return Match.ASK_AGAIN
        is_hit = presence is Presence.READY and not tracker.load_failed
        return Match.ASYNC_HIT if is_hit else Match.MISS

    def awaits_lookup(self, s: Offloads, r: int) -> bool:
        state = s.offloading
        is_written = state.tier[prompt_of(r)].presence is Presence.WRITING
        has_job = state.jobs[r].stage is not Stage.NONE
        return TRACKS_JOBS and (has_job or (is_written and not state.trackers[r].load_failed))

    def update_state_after_alloc(self, s: Offloads, r: int) -> None:
        request = self.engine(s).requests[r]
        if request.status is Status.WAITING_FOR_REMOTE_KVS:
            say(
                self.name,
                f"starts to load {NAMES[r]} from the CPU tier",
                at=SCHEDULER_HALF.update_state_after_alloc,
                to=ITS_WORKER,
            )
            s.offloading.tier[prompt_of(r)].readers += 1
            s.offloading.trackers[r].was_offered = True
            s.offloading.jobs[r] = Job(stage=Stage.UNSUBMITTED, block=request.block)

    def request_finished(self, s: Offloads, r: int, normally: bool) -> bool:
        tracker = s.offloading.trackers[r]
        tracker.is_finished, tracker.was_running = True, False
        request_queue.remove(s.offloading.admitted, r)
        is_computed = TRACKS_JOBS and self.engine(s).requests[r].computed_chunks > 0
        if not (tracker.is_preempted if STORES_ON_PREEMPTION else is_computed):
            tracker.block = None
        return HOLDS_UNDER_STORE and not TRACKS_JOBS and s.offloading.jobs[r].is_store

    def build_connector_meta(self, s: Offloads, place: int) -> None:
        """Also stands for handle_preemptions, which the worker calls before the forward pass."""
        engine, state = self.engine(s), s.offloading
        state.preempted_under_store = state.load_under_store = state.retries_drains = False
        state.zeroing_under_store = False
        if ZEROES_BLOCKS and not FLUSHES_BEFORE_ZEROING:
            zeroing.zero_new_blocks(self.name, engine)
        for r in IDS:
            if state.jobs[r].is_store and state.jobs[r].stage is Stage.UNSUBMITTED:
                copier.submit(s, r)
            if DRAINS_FINISHED and state.trackers[r].is_finished:
                self._drop_if_reused(s, r)
        for r in IDS:
            self._handle_preempted(s, r)
        if s.history.crashed:
            return
        if DRAINS_FINISHED:
            self._offer_finished(s)
        for scheduled in list(engine.admitted if MAX_TOKENS > 1 else state.admitted):
            if scheduled is not None and engine.requests[scheduled].status is Status.RUNNING:
                state.trackers[scheduled].block = engine.requests[scheduled].block
                if not STORES_ON_PREEMPTION:
                    self._build_store_job(s, scheduled)
        if not DRAINS_FINISHED:
            self._offer_finished(s)
        if any(request.status is Status.RUNNING for request in engine.requests):
            copier.drain_compute_stream(s, engine)
        if ZEROES_BLOCKS and FLUSHES_BEFORE_ZEROING:
            zeroing.zero_new_blocks(self.name, engine)

    def _handle_preempted(self, s: Offloads, r: int) -> None:
        tracker, job = s.offloading.trackers[r], s.offloading.jobs[r]
        is_running = self.engine(s).requests[r].status is Status.RUNNING
        if tracker.is_preempted or (tracker.was_running and not is_running):
            s.offloading.preempted_under_store |= job.is_pending_store
            if STORES_ON_PREEMPTION:
                self._build_store_job(s, r)
                tracker.block = None  # It is offered only once.
            if FLUSHES_PREEMPTED and s.offloading.jobs[r].is_pending_store:
                self._flush(s, r)
            elif FLUSHES_PREEMPTED and job.is_load and not FLUSH_SKIPS_NEW_LOADS:
                say(
                    self.name,
                    f"asserts: the job of the preempted {NAMES[r]} is not a store",
                    at=SCHEDULER_HALF._build_connector_meta,
                )
                s.history.crashed = True
        tracker.is_preempted, tracker.was_running = False, is_running

    def _drop_if_reused(self, s: Offloads, r: int) -> None:
        tracker = s.offloading.trackers[r]
        if any(_has_block(request, tracker.block) for request in self.engine(s).requests):
            if not tracker.was_offered:
                say(
                    self.name,
                    f"leaves {NAMES[r]} unstored: its block is reused",
                    at=SCHEDULER_HALF._update_req_states,
                )
            tracker.block = None

    def _offer_finished(self, s: Offloads) -> None:
        for r in IDS:
            tracker = s.offloading.trackers[r]
            if tracker.is_finished:
                self._build_store_job(s, r)
                self._flush_if_reused(s, r)
                if tracker.was_offered or not DRAINS_FINISHED:
                    tracker.block = None
                _remove_if_over(s, r)

    def _flush_if_reused(self, s: Offloads, r: int) -> None:
        """_block_id_to_pending_jobs: a finished request's block is fenced, not held."""
        job = s.offloading.jobs[r]
        for other, request in enumerate(self.engine(s).requests):
            if TRACKS_JOBS and job.is_pending_store and _has_block(request, job.block):
                is_running = request.status is Status.RUNNING
                s.offloading.load_under_store |= not is_running
                if FENCES_EVERY_ALLOCATION or is_running or s.offloading.jobs[other].is_load:
                    self._flush(s, r)

    def _flush(self, s: Offloads, r: int) -> None:
        job = s.offloading.jobs[r]
        if ZEROES_BLOCKS:
            s.offloading.zeroing_under_store |= zeroing.is_new(self.engine(s), job.block)
        if job.stage is Stage.UNSUBMITTED:
            copier.submit(s, r)
        if job.stage is not Stage.SUBMITTED or job.blocks_compute:
            return
        say(
            self.name,
            ("has its compute stream wait" if FLUSHES_ON_DEVICE else "waits")
            + f" for the store of {NAMES[r]}",
            at=WORKER_HALF.handle_preemptions,
            to="copier",
        )
        if FLUSHES_ON_DEVICE:
            job.blocks_compute = True
        else:
            copier.store(s, self.engine(s), r)

    def _build_store_job(self, s: Offloads, r: int) -> None:
        """Offer the request's block to the tier. If that has no room, was_offered stays false."""
        tracker, chunk = s.offloading.trackers[r], s.offloading.tier[prompt_of(r)]
        if tracker.was_offered or tracker.block is None:
            return
        if chunk.presence is not Presence.ABSENT:
            tracker.was_offered = True
        elif manager.make_room(s.offloading):
            say(
                self.name,
                f"makes a job to store {NAMES[r]}",
                at=SCHEDULER_HALF._track_store_job,
                to=ITS_WORKER,
            )
            chunk.presence, tracker.was_offered = Presence.WRITING, True
            stage = Stage.UNSUBMITTED if TRACKS_JOBS else Stage.SUBMITTED
            s.offloading.jobs[r] = Job(stage=stage, is_store=True, block=tracker.block)

    def has_pending_push_work(self, s: Offloads) -> bool:
        """It keeps the loop turning for a job whose request has gone."""
        return s.offloading.has_jobs or s.offloading.retries_drains

    def take_worker_meta(self, s: Offloads) -> None:
        """update_connector_output."""
        state = s.offloading
        is_draining = any(each.is_finished and each.block is not None for each in state.trackers)
        for r, job in enumerate(state.jobs):
            if job.stage is Stage.REPORTED:
                manager.complete(state, prompt_of(r), job)
                state.trackers[r].load_failed |= job.has_failed and job.is_load
                state.retries_drains |= DRAINS_FINISHED and is_draining
                state.jobs[r] = Job()
                _remove_if_over(s, r)

    # The worker half

    def start_load_kv(self, s: Offloads) -> None:
        for r, job in enumerate(s.offloading.jobs):
            if job.is_load and job.stage is Stage.UNSUBMITTED:
                copier.submit(s, r)

    def get_transfer_results(self, s: Offloads) -> None:
        self.poll(s, has_other_results=False)

    def has_news(self, s: Offloads) -> bool:
        return any(job.stage is Stage.ENDED for job in s.offloading.jobs)

    def poll(self, s: Offloads, has_other_results: bool) -> None:
        """A poll, between steps or as a pass ends, sends ended stores only with another result."""
        engine, jobs = self.engine(s), s.offloading.jobs
        has_results = any(job.is_load and job.stage is Stage.ENDED for job in jobs)
        if engine.polls and not (has_results or has_other_results):
            return
        for r, job in enumerate(jobs):
            if job.stage is not Stage.ENDED:
                continue
            if job.is_load:
                report_received(self.name, engine, r, job.has_failed, WORKER_HALF.get_finished)
            elif not TRACKS_JOBS:
                if not engine.requests[r].awaits_sending:
                    continue
                engine.output[r].finished_sending = True
            job.stage = Stage.REPORTED


def _has_block(request: Request, block: int | None) -> bool:
    return block is not None and block in [request.block, *request.output_blocks]


def _remove_if_over(s: Offloads, r: int) -> None:
    """Drop a finished request's tracker, unless it has a job or a block still to offer."""
    tracker = s.offloading.trackers[r]
    if tracker.is_finished and tracker.block is None and s.offloading.jobs[r].stage is Stage.NONE:
        s.offloading.trackers[r] = Tracker()
