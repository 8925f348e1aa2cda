"""Stands between the connector's worker half and the worker that copies, and holds jobs back."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class Job:
    request_id: str
    is_store: bool
    blocks: list[int]
    submit: Callable[[], bool] | None = None  # once the connector has submitted it


class HeldWorker:
    """`on_jobs` is called as each step's metadata arrives, and `around_copy` makes each copy."""

    def __init__(
        self,
        half: Any,
        on_jobs: Callable[[], None],
        around_copy: Callable[[Job, Callable[[], None]], None],
    ) -> None:
        self.jobs: dict[int, Job] = {}  # that have yet to copy, by number
        self._on_jobs, self._around_copy = on_jobs, around_copy
        self._failed: list[Any] = []
        self._real, half.worker = half.worker, self
        self._listen(half)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def submit_store(self, job_id: int, *specs: Any) -> bool:
        self.jobs[job_id].submit = functools.partial(self._real.submit_store, job_id, *specs)
        return True

    def submit_load(self, job_id: int, *specs: Any) -> bool:
        self.jobs[job_id].submit = functools.partial(self._real.submit_load, job_id, *specs)
        return True

    def wait(self, job_ids: set[int]) -> None:
        for job_id in sorted(job_ids & self.jobs.keys()):
            if self.jobs[job_id].submit:  # No worker can wait for a job that it was never given.
                self.run(job_id)

    def make_compute_wait(self, job_ids: set[int]) -> None:
        """The rig's forward pass is on no stream, so the jobs copy before this returns."""
        self.wait(job_ids)

    def get_finished(self) -> list[Any]:
        failed, self._failed = self._failed, []
        return [*failed, *self._real.get_finished()]

    def run(self, job_id: int) -> None:
        job = self.jobs.pop(job_id)

        def copy() -> None:
            assert job.submit and job.submit()
            self._wait_for(job_id)

        self._around_copy(job, copy)

    def fail(self, job_id: int) -> None:
        from vllm.v1.kv_offload.base import TransferResult  # Older releases have no such module.

        del self.jobs[job_id]
        self._failed.append(TransferResult(job_id, False))

    def _wait_for(self, job_id: int) -> None:
        self._real.wait({job_id})

    def _listen(self, half: Any) -> None:
        """Only the metadata says whose job a number is. This hook is the first to get it."""
        handle_preemptions = half.handle_preemptions

        def observed(metadata: Any) -> None:
            for job_id, each in metadata.store_jobs.items():
                self.jobs[job_id] = Job(each.req_id, True, each.src_spec.block_ids.tolist())
            for job_id, each in metadata.load_jobs.items():
                self.jobs[job_id] = Job(each.req_id, False, each.dst_spec.block_ids.tolist())
            self._on_jobs()
            handle_preemptions(metadata)

        half.handle_preemptions = observed


class HeldHandlers(HeldWorker):
    """For a release whose worker half numbers the jobs itself."""

    def transfer_async(self, job_id: int, spec: tuple[Any, Any]) -> bool:
        request_id, is_store = self._owners[job_id]
        submit = functools.partial(self._real.transfer_async, job_id, spec)
        self.jobs[job_id] = Job(request_id, is_store, spec[not is_store].block_ids.tolist(), submit)
        return True

    def _wait_for(self, job_id: int) -> None:
        pass

    def _listen(self, half: Any) -> None:
        self._owners, start_load_kv = half._jobs, half.start_load_kv

        def observed(metadata: Any) -> None:
            self._on_jobs()
            start_load_kv(metadata)

        half.start_load_kv = observed
