"""What a test can have the copying worker do, and RightKV and NoUseAfterFree for its copies."""

import functools
from collections.abc import Callable
from typing import Any

from gen.rig.adapters.offloading import installed
from gen.rig.adapters.offloading.held_worker import HeldHandlers, HeldWorker, Job
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.journal import View, is_the_rigs_own, step
from gen.rig.monitors.calls import watch
from gen.rig.vllm import engine_core
from gen.rig.vllm.stand_ins import OFFLOADING_HAS_JOBS, OFFLOADING_HAS_RUNTIMES


class Copier:
    name = "copier"

    def __init__(self, engine: Engine, halves: tuple[Any, Any], tier_chunks: int) -> None:
        """`halves` are the scheduler's OffloadingConnector and the worker's."""
        self.journal, self._engine, self._tier_chunks = engine.journal, engine, tier_chunks
        self._scheduler_half = halves[0]
        kind = HeldWorker if OFFLOADING_HAS_JOBS else HeldHandlers
        self._worker = kind(halves[1].connector_worker, self._observe_owners, self._copy)
        self.stored_prompts: list[list[int]] = []
        self.preempted_under_store = self.load_under_store = self.zeroing_under_store = False
        self._quarantined = 0
        self._to_zero: set[int] = set()  # in the newest step
        watch(halves[0], "build_connector_meta", before=self._observe_schedule)
        launch, queue_write = engine.worker.launch, engine.worker.queue_write

        def after_flushed_stores(use_stream: Callable[..., None], *arguments: Any) -> None:
            self._worker.drain_compute_stream()
            use_stream(*arguments)

        engine.worker.launch = functools.partial(after_flushed_stores, launch)
        engine.worker.queue_write = functools.partial(after_flushed_stores, queue_write)

    @property
    def busy_chunks(self) -> int:
        return round(installed.busy_share(self._scheduler_half) * self._tier_chunks)

    @property
    def submitted(self) -> dict[int, Job]:
        return {job_id: job for job_id, job in self._worker.jobs.items() if job.submit}

    def view(self) -> View:
        jobs = [(job.is_store, self._name(job)) for job in self.submitted.values()]
        return {
            "copier.jobs": sorted(
                f"{'store' if is_store else 'load'} {name}"
                for is_store, name in jobs
                if not is_the_rigs_own(name)
            ),
            "tier.busy_chunks": self.busy_chunks,
        }

    def leaks(self) -> list[tuple[str, str]]:
        stuck = self.busy_chunks - self._quarantined
        detail = f"{stuck} chunks of the CPU tier can never be evicted"
        return [(f"{self._engine.name} scheduler", detail)] if stuck > 0 else []

    @step
    def run(self, name: str | None = None) -> None:
        """Let the jobs that are submitted for a request, or for all, copy now."""
        for job_id in self._jobs_of(name):
            with self._engine.worker.as_this_process():
                self._worker.wait({job_id})

    @step
    def fail(self, name: str) -> None:
        for job_id in self._jobs_of(name):
            self.journal.record_fault([name])
            self._worker.fail(job_id)

    @step
    def refuse(self, name: str) -> None:
        """The worker will not accept the next job that is submitted for a request."""
        self.journal.record_fault([name])
        self._worker.to_refuse.add(self._engine.request_id(name))

    @step
    def time_out_stores(self) -> None:
        """The copy engine gives up on the submitted stores, which may still land."""
        stores = [job_id for job_id, job in self.submitted.items() if job.is_store]
        if not (OFFLOADING_HAS_RUNTIMES and stores):
            raise RigError("a timeout needs a submitted store, and a release with copy engines")
        self.journal.record_fault(self._name(self.submitted[each]) for each in stores)
        self._quarantined += sum(len(self.submitted[job_id].blocks) for job_id in stores)
        with self._engine.worker.as_this_process():
            self._worker.time_out(stores)

    def _name(self, job: Job) -> str:
        return self._engine.names[job.request_id]

    def _jobs_of(self, name: str | None) -> list[int]:
        return [n for n, job in self.submitted.items() if name in (None, self._name(job))]

    def _copy(self, job: Job, copy: Callable[[], None]) -> None:
        self.journal.signal(f"copier {'stores' if job.is_store else 'loads'} {self._name(job)}")
        if job.is_store:
            self._store(job, copy)
        else:
            self._engine.contents.observe_load(job.request_id, 0, job.blocks)
            copy()

    def _store(self, job: Job, copy: Callable[[], None]) -> None:
        """By design a store may read a block that is no longer its request's, if it is intact.

        So the KV decides, and the tier gets the tag that the block had while it was.
        """
        name, contents = job.request_id, self._engine.contents
        is_owner = set(job.blocks) <= set(self._engine.block_tables.get(name, ()))
        if not contents.observe_store(name, job.blocks) and not is_owner:
            contents.report("NoUseAfterFree", f"the store of {name} reads a block that is reused")
        with contents.as_its_own(name, job.blocks):
            copy()
        self.stored_prompts.append(self._engine.prompts[name])

    def _observe_schedule(self, scheduled: Any) -> None:
        self._to_zero = set(getattr(scheduled, "new_block_ids_to_zero", None) or ())

    def _observe_owners(self) -> None:
        statuses, owners = engine_core.statuses(self._engine.core), self._engine.block_owners
        for job in self._worker.jobs.values():
            if job.is_store:
                self.preempted_under_store |= statuses.get(job.request_id) == "waiting"
                self.zeroing_under_store |= not self._to_zero.isdisjoint(job.blocks)
                self.load_under_store |= any(
                    statuses.get(owners.get(block, "")) == "loading" for block in job.blocks
                )
