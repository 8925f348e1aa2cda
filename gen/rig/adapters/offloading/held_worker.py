"""Stands between the connector's worker half and the worker that copies, and holds jobs back."""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any
from unittest import mock


@dataclass(eq=False)
class Job:
    request_id: str
    is_store: bool
    blocks: list[int]
    chunks: int = 0  # that a store fills
    submit: Callable[[], bool] | None = None  # once the connector has submitted it
    is_sync: bool = False  # a load for this step's forward pass
    fault: str | None = None  # how its copy is to go wrong
    blocks_host: bool = False  # the connector waits for it
    blocks_compute: bool = False  # the compute stream waits for it


def _at_once(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Stands in for a thread pool's `submit`. A job that has been let go need not wait again."""
    future: Future[Any] = Future()
    try:
        future.set_result(function(*arguments))
    except Exception as error:
        future.set_exception(error)
    return future


class HeldWorker:
    """`on_jobs` is called as each step's metadata arrives, and `around_copy` makes each copy."""

    def __init__(
        self,
        half: Any,
        on_jobs: Callable[[], None],
        around_copy: Callable[[Job, Callable[[], None]], None],
    ) -> None:
        self.jobs: dict[int, Job] = {}  # that have yet to copy, by number
        self.to_refuse: set[str] = set()  # requests whose next job is not accepted
        self.lagging: set[int] = set()  # jobs that copy after the next poll
        self._on_jobs, self._around_copy = on_jobs, around_copy
        self._results: list[Any] = []
        self._holds_stores = True
        self._real, half.worker = half.worker, self
        self.copies_files = hasattr(self._real, "submit_io")
        if pool := getattr(self._real, "_pool", None):
            pool.submit = _at_once
        self._listen(half)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    # What the connector calls

    def submit_store(self, job_id: int, *specs: Any) -> bool:
        return self._hold(job_id, functools.partial(self._real.submit_store, job_id, *specs))

    def submit_load(self, job_id: int, *specs: Any, **keywords: Any) -> bool:
        submit = functools.partial(self._real.submit_load, job_id, *specs, **keywords)
        return self._hold(job_id, submit)

    def wait(self, job_ids: set[int]) -> None:
        for job_id in self._submitted(job_ids):
            self.run(job_id, "wait")

    def make_compute_wait(self, job_ids: set[int]) -> None:
        """With streams this does not block the host. See `drain_compute_stream`."""
        for job_id in self._submitted(job_ids):
            if self.copies_files:
                self.run(job_id, "make_compute_wait")
            else:
                self.jobs[job_id].blocks_compute = True

    def get_finished(self) -> list[Any]:
        results, self._results = self._results, []
        results += self._real.get_finished()
        lagging, self.lagging = self.lagging, set()
        for job_id in self._submitted(lagging):
            self.run(job_id)
        return results

    def shutdown(self) -> None:
        """The real worker raises a fatal error again, since it cannot release that memory."""
        if self.copies_files:
            self._real.get_finished()  # Else it raises again what has killed the engine.
        with contextlib.nullcontext() if self._holds_stores else contextlib.suppress(TimeoutError):
            self._real.shutdown()

    # What the copier calls

    def drain_compute_stream(self) -> None:
        """Run the jobs that it waits for. A forward pass comes after them, and so does a load."""
        for job_id in sorted(each for each, job in self.jobs.items() if job.blocks_compute):
            self.run(job_id)

    def run(self, job_id: int, awaited_with: str | None = None) -> None:
        """`awaited_with` is the method of the real worker that the connector has called for it."""
        if not (job := self.jobs.pop(job_id, None)):  # A load has just had it run first.
            return
        job.blocks_host = bool(awaited_with)

        def copy() -> None:
            assert job.submit
            if job.submit():
                self._wait_for(job_id, awaited_with)
            else:
                self.report_failed(job_id)

        self._around_copy(job, copy)

    def report_failed(self, job_id: int) -> None:
        from vllm.v1.kv_offload.base import TransferResult  # Older releases have no such module.

        self.jobs.pop(job_id, None)
        self._results.append(TransferResult(job_id, False))

    def time_out(self, job_ids: list[int]) -> None:
        """The real worker takes these stores and fails to poll them. It gets later ones at once."""
        from vllm.v1.kv_offload.cpu.engines.base import CopyStream  # Likewise.

        for job_id in job_ids:
            submit = self.jobs.pop(job_id).submit
            assert submit and submit()
        with contextlib.ExitStack() as stack:
            for kind in CopyStream.__subclasses__():
                stack.enter_context(mock.patch.object(kind, "done", side_effect=TimeoutError))
            self._results += self._real.get_finished()
        self._holds_stores = False

    def _submitted(self, job_ids: set[int]) -> list[int]:
        """No worker can wait for a job that it was never given."""
        return [each for each in sorted(job_ids & self.jobs.keys()) if self.jobs[each].submit]

    def _hold(self, job_id: int, submit: Callable[[], bool]) -> bool:
        job = self.jobs.pop(job_id)
        if job.request_id in self.to_refuse and not job.is_sync:
            self.to_refuse.remove(job.request_id)
            return False
        if job.is_store and not self._holds_stores:
            return submit()
        job.submit, self.jobs[job_id] = submit, job
        return True

    def _wait_for(self, job_id: int, awaited_with: str | None) -> None:
        if awaited_with:
            getattr(self._real, awaited_with)({job_id})
        elif not self.copies_files:
            self._real.wait({job_id})
        self._results += self._real.get_finished()

    def _listen(self, half: Any) -> None:
        """Learn each job's request from the metadata, in the first hook that gets that."""
        handle_preemptions = half.handle_preemptions

        def observed(metadata: Any) -> None:
            for job_id, each in metadata.store_jobs.items():
                chunks = len(getattr(each.dst_spec, "block_ids", ()))  # Files have none.
                self.jobs[job_id] = Job(each.req_id, True, each.src_spec.block_ids.tolist(), chunks)
            for job_id, each in metadata.load_jobs.items():
                blocks, is_sync = each.dst_spec.block_ids.tolist(), getattr(each, "sync", False)
                self.jobs[job_id] = Job(each.req_id, False, blocks, is_sync=is_sync)
            self._on_jobs()
            handle_preemptions(metadata)

        half.handle_preemptions = observed


class HeldHandlers(HeldWorker):
    """A HeldWorker for a release whose worker half numbers the jobs itself."""

    def transfer_async(self, job_id: int, spec: tuple[Any, Any]) -> bool:
        request_id, is_store = self._owners[job_id]
        submit = functools.partial(self._real.transfer_async, job_id, spec)
        blocks = spec[not is_store].block_ids.tolist()
        self.jobs[job_id] = Job(request_id, is_store, blocks, submit=submit)
        return True

    def _wait_for(self, job_id: int, awaited_with: str | None) -> None:
        pass

    def _listen(self, half: Any) -> None:
        self._owners, start_load_kv = half._jobs, half.start_load_kv

        def observed(metadata: Any) -> None:
            self._on_jobs()
            start_load_kv(metadata)

        half.start_load_kv = observed
