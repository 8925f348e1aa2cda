"""What a test can have the copying worker do, and RightKV and NoUseAfterFree for its copies."""

from collections.abc import Callable
from typing import Any

from gen.rig.adapters.offloading import installed, options
from gen.rig.adapters.offloading.held_jobs import HeldJobs
from gen.rig.adapters.offloading.held_worker import Job
from gen.rig.cluster import Cluster
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.journal import View, is_the_rigs_own, step
from gen.rig.model import NULL_BLOCK
from gen.rig.monitors.calls import watch
from gen.rig.vllm import engine_core
from gen.rig.vllm.stand_ins import OFFLOADING_HAS_RUNTIMES


class Copier:
    name = "copier"

    def __init__(
        self, cluster: Cluster, engine: Engine, scheduler_half: Any, worker_halves: list[Any]
    ) -> None:
        self.journal, self._engine, self._deployment = engine.journal, engine, cluster.deployment
        self._faults = cluster.faults
        self.halves = scheduler_half, worker_halves[0]
        self._held = HeldJobs(
            engine, cluster.faults, scheduler_half, worker_halves, self._observe_owners, self._copy
        )
        self.peer = self._held.tiers.peer
        self.stored_prompts: list[list[int]] = []
        self.preempted_under_store = self.load_under_store = self.zeroing_under_store = False
        self._quarantined = 0
        self._to_zero: set[int] = set()  # in the newest step
        watch(scheduler_half, "build_connector_meta", before=self._observe_schedule)

    @property
    def busy_chunks(self) -> int:
        return installed.busy_chunks(*self.halves)

    @property
    def submitted(self) -> dict[int, Job]:
        return self._held.submitted()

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

    def progress(self) -> int:
        copies = sum(self._faults.calls[each] for each in ("store", "file_store", "file_load"))
        return copies + int(self.peer.jobs_done if self.peer else 0)

    def room(self) -> int:
        is_lossy = self.busy_chunks or self._engine.settings.resets_connector
        return 0 if is_lossy else options.room(*self.halves)

    def leaks(self) -> list[tuple[str, str]]:
        stuck = self.busy_chunks - self._quarantined
        detail = f"{stuck} chunks of the CPU tier can never be evicted"
        return [(f"{self._engine.name} scheduler", detail)] if stuck > 0 else []

    @step
    def run(self, name: str | None = None) -> None:
        """Let the jobs that are submitted for a request, or for all, copy now."""
        self._held.run(name and self._engine.request_id(name))

    @step
    def fail(self, name: str) -> None:
        for job_id in self._held.submitted(self._engine.request_id(name)):
            self.journal.record_fault([name])
            self._held.report_failed(job_id)

    @step
    def refuse(self, name: str) -> None:
        """The last rank will not accept the next job that is submitted for a request."""
        self.journal.record_fault([name])
        self._held.workers[-1].to_refuse.add(self._engine.request_id(name))

    @step
    def time_out_stores(self) -> None:
        """One rank's copy engine gives up on the submitted stores, which may still land."""
        for worker, held in zip(self._engine.workers, self._held.workers, strict=True):
            stores = {key: job for key, job in held.jobs.items() if job.is_store and job.submit}
            if OFFLOADING_HAS_RUNTIMES and stores and not held.copies_files:
                self.journal.record_fault(map(self._name, stores.values()))
                self._quarantined += sum(job.chunks for job in stores.values())
                with worker.as_this_process():
                    held.time_out(list(stores))
                self._engine.core.reset_prefix_cache = self._try_reset
                return
        if not self._deployment:
            raise RigError("a timeout needs a submitted store, and a release with copy engines")

    def _try_reset(self, reset_running_requests: bool, reset_connector: bool) -> None:
        """A tier with quarantined chunks refuses it. The busy loop hands that to the caller."""
        core = self._engine.core
        try:
            type(core).reset_prefix_cache(core, reset_running_requests, reset_connector)
        except AssertionError as error:
            if "quarantined" not in str(error):
                raise

    def _name(self, job: Job) -> str:
        return self._engine.names[job.request_id]

    def _copy(self, rank: int, job: Job, copy: Callable[[], None]) -> None:
        self.journal.signal(f"copier {'stores' if job.is_store else 'loads'} {self._name(job)}")
        blocks = [block for block in job.blocks if block != NULL_BLOCK]  # outside a window
        if job.is_store:
            self._store(job.request_id, rank, blocks, copy)
        else:
            self._load(job, rank, blocks, copy)

    def _load(self, job: Job, rank: int, blocks: list[int], copy: Callable[[], None]) -> None:
        """A synchronous load is in order with the passes, and like them may outlive its blocks.

        Only the KV judges such a load, and one of a block that was stored before it was full.
        """
        contents = self._engine.contents
        if not job.is_sync:
            contents.observe_load(job.request_id, rank, blocks)
        keeps_tags = job.is_sync or self._engine.settings.prefix_match_unit
        with contents.as_its_own(job.request_id, blocks if keeps_tags else [], rank):
            copy()

    def _store(self, name: str, rank: int, blocks: list[int], copy: Callable[[], None]) -> None:
        """By design a store may read a block that is no longer its request's, if it is intact.

        So the KV decides, and the tier gets the tag that the block had while it was.
        """
        contents = self._engine.contents
        is_owner = set(blocks) <= set(self._engine.block_tables.get(name, ()))
        are_whole = not self._engine.settings.prefix_match_unit  # Else only a load can tell.
        if are_whole and not contents.observe_store(name, blocks, rank) and not is_owner:
            contents.report("NoUseAfterFree", f"the store of {name} reads a block that is reused")
        with contents.as_its_own(name, blocks, rank):
            copy()
        self.stored_prompts.append(self._engine.prompts[name])

    def _observe_schedule(self, scheduled: Any) -> None:
        self._to_zero = set(getattr(scheduled, "new_block_ids_to_zero", None) or ())

    def _observe_owners(self) -> None:
        statuses, owners = engine_core.statuses(self._engine.core), self._engine.block_owners
        for job in self._held.workers[0].jobs.values():
            if job.is_store:
                self.preempted_under_store |= statuses.get(job.request_id) == "waiting"
                self.zeroing_under_store |= not self._to_zero.isdisjoint(job.blocks)
                self.load_under_store |= any(
                    statuses.get(owners.get(block, "")) == "loading" for block in job.blocks
                )
