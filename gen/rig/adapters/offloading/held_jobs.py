"""One OffloadingConnector's jobs on all ranks of an engine: when each copies, and if it fails."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest import mock

import torch

from gen.rig import environment, gpu
from gen.rig.adapters.offloading.held_tiers import HeldTiers
from gen.rig.adapters.offloading.held_worker import HeldHandlers, HeldWorker, Job
from gen.rig.adapters.offloading.stand_ins import GDS
from gen.rig.engine import Engine
from gen.rig.errors import NotExercised
from gen.rig.faults import Faults
from gen.rig.monitors.crashes import injected
from gen.rig.vllm import host_copy
from gen.rig.vllm.stand_ins import OFFLOADING_HAS_JOBS, OFFLOADING_HAS_RUNTIMES

Copy = Callable[[], None]


class HeldJobs:
    """`on_jobs` is called as a step's metadata arrives. `observe` makes each copy of a rank."""

    def __init__(
        self,
        engine: Engine,
        faults: Faults,
        scheduler_half: Any,
        worker_halves: list[Any],
        on_jobs: Callable[[], None] = lambda: None,
        observe: Callable[[int, Job, Copy], None] = lambda rank, job, copy: copy(),
    ) -> None:
        self._engine, self._faults, self._observe = engine, faults, observe
        self.tiers = HeldTiers(engine, scheduler_half.connector_scheduler.manager, faults)
        kind = HeldWorker if OFFLOADING_HAS_JOBS else HeldHandlers
        self.workers = [
            kind(half.connector_worker, on_jobs, functools.partial(self._queue, rank))
            for rank, half in enumerate(worker_halves)
        ]
        for worker, held in zip(engine.workers, self.workers, strict=True):
            worker.launch = functools.partial(_after_flushed_stores, held, worker.launch)
            worker.queue_write = functools.partial(_after_flushed_stores, held, worker.queue_write)
            if setup := getattr(getattr(held, "_endpoint", None), "_setup_thread", None):
                setup.join()  # With async_init, the first step then reports that it is ready.

    def submitted(self, request_id: str | None = None) -> dict[int, Job]:
        """The jobs of a request, or of all, that some rank has yet to copy."""
        return {
            job_id: job
            for held in reversed(self.workers)
            for job_id, job in held.jobs.items()
            if job.submit and request_id in (None, job.request_id)
        }

    def run(self, request_id: str | None = None) -> None:
        self.tiers.run(request_id)
        for job_id in self.submitted(request_id):
            self._on_first_rank(job_id, HeldWorker.run)

    def fail(self, job_id: int) -> None:
        """Its copy raises on one rank."""

        def run_broken(held: HeldWorker, job_id: int) -> None:
            held.jobs[job_id].fault = "raises"
            held.run(job_id)

        self._on_first_rank(job_id, run_broken)

    def report_failed(self, job_id: int) -> None:
        """One rank reports it as failed, and the real worker never gets it."""
        self._on_first_rank(job_id, HeldWorker.report_failed)

    def _on_first_rank(self, job_id: int, act: Callable[[HeldWorker, int], None]) -> None:
        """The other ranks copy a poll later, so that the scheduler has to add their reports up."""
        having = [held for held in self.workers if job_id in held.jobs and held.jobs[job_id].submit]
        for held in having[:1]:
            act(held, job_id)
        for held in having[1:]:
            held.lagging.add(job_id)

    def _queue(self, rank: int, job: Job, copy: Copy) -> None:
        """A copy waits for the compute stream, and so for the passes that have been launched."""
        engine, worker = self._engine, self._engine.workers[rank]
        if not job.is_store:
            worker.queue_write(lambda: None)  # The flushed stores of any connector come first.
        engine.device.queue_write(functools.partial(self._copy, rank, job, copy), rank)
        if job.blocks_host:
            engine.device.synchronize(rank)

    def _copy(self, rank: int, job: Job, copy: Copy) -> None:
        how = job.fault
        if job.is_store:
            how = how or self._faults.strike("store", tuple)  # No request needs its store.
        elif not job.is_sync:  # By design, a synchronous load that fails stops the engine.
            how = how or self._faults.strike("load", lambda: [job.request_id])
        # `_queue` has put it behind the passes of its time. Later ones may be held on the stream.
        has_later = environment.device() == "cuda" and self._engine.settings.is_async
        aside = gpu.on_default_stream() if has_later else contextlib.nullcontext()
        with self._engine.workers[rank].as_this_process(), aside:
            if how:
                with _broken(how, self.workers[rank].copies_files):
                    copy()
            else:
                self._observe(rank, job, copy)


def _after_flushed_stores(held: HeldWorker, use_stream: Callable[..., None], *given: Any) -> None:
    held.drain_compute_stream()
    use_stream(*given)


def _broken(how: str, copies_files: bool) -> contextlib.ExitStack:
    """No byte moves. A copy that "fails" is accepted, and is short or has an error at its end."""
    stack = contextlib.ExitStack()
    text = "cuFile: Input/output error" if copies_files else "CUDA error: invalid argument"

    def raises(*_: Any) -> int:
        raise injected(RuntimeError(text))

    call = raises if how == "raises" else lambda *_: 0
    if copies_files:
        stack.enter_context(mock.patch.multiple(GDS, cuFileRead=call, cuFileWrite=call))
        return stack
    if OFFLOADING_HAS_RUNTIMES:
        _break_copy_streams(stack, call, raises if how == "fails" else None)
        return stack
    if environment.device() != "cpu":
        raise NotExercised("on a GPU the rig cannot fail a copy of this release")
    stack.enter_context(mock.patch.object(host_copy, "move", call))
    if how == "fails":
        stack.enter_context(mock.patch.multiple(torch.Event, query=raises, synchronize=raises))
    return stack


def _break_copy_streams(stack: contextlib.ExitStack, copy: Any, at_end: Any) -> None:
    """It is the same on either device, since neither the copy nor the event is the rig's own."""
    from vllm.v1.kv_offload.cpu.engines.torch import TorchCopyStream  # Older releases lack it.

    real = TorchCopyStream.submit

    def submit(stream: Any, *batch: Any) -> None:
        config = replace(stream._engine.config, copy_fn=lambda *_, **__: copy())
        with mock.patch.object(stream._engine, "config", config):
            real(stream, *batch)

    stack.enter_context(mock.patch.object(TorchCopyStream, "submit", submit))
    if at_end:
        stack.enter_context(mock.patch.multiple(TorchCopyStream, done=at_end, synchronize=at_end))
