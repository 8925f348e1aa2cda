"""Gives the rig control of the tutorial connector's thread, clock and files."""

import functools
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from gen.rig.contract import Adapter
from gen.tutorial.cache import Load
from gen.tutorial.hand_off import LEASE_SECONDS


class _Job(Future[Any]):
    """It runs when the rig lets it, or when a hook waits for it."""

    def __init__(self, function: Callable[[Any], Any], transfer: Any) -> None:
        super().__init__()
        self._function, self.transfer = function, transfer

    def run(self) -> None:
        if not self.done():
            try:
                self.set_result(self._function(self.transfer))
            except OSError as error:
                self.set_exception(error)

    def result(self, timeout: float | None = None) -> Any:
        self.run()
        return super().result()


class TutorialAdapter(Adapter):
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="kvspec-")
        self._now = 0.0
        self._jobs: list[_Job] = []
        self._failing: set[str] = set()
        self._workers: list[Any] = []

    def configure(self, config: dict[str, Any], loads: str) -> None:
        options = {"folder": self._folder.name, "async_loads": loads == "async"}
        config["kv_connector_extra_config"] = options

    def attach(self, scheduler_half: Any, worker_half: Any) -> None:
        def submit(function: Callable[[Any], Any], transfer: Any) -> _Job:
            self._jobs.append(_Job(functools.partial(self._run, function), transfer))
            return self._jobs[-1]

        worker_half.thread.submit, worker_half.clock = submit, lambda: self._now
        self._workers.append(worker_half)

    def _run(self, function: Callable[[Any], Any], transfer: Any) -> Any:
        """A load that is to fail finds that its file has gone."""
        if isinstance(transfer, Load) and transfer.request_id in self._failing:
            Path(self._folder.name, transfer.file).unlink()
        return function(transfer)

    def release(self, request_id: str) -> None:
        for job in self._jobs:
            if job.transfer.request_id == request_id:
                job.run()

    def fail(self, request_id: str) -> bool:
        """A pull has no job until P has written."""
        worker = self._workers[-1]
        job, pulls = worker.loads.get(request_id), worker.pulls.values()
        if (job and not job.done()) or any(load.request_id == request_id for load in pulls):
            self._failing.add(request_id)
            self.release(request_id)
        return request_id in self._failing

    def fail_next_load(self, request_id: str) -> bool:
        self._failing.add(request_id)
        return True

    def pass_timeouts(self) -> bool:
        self._now += LEASE_SECONDS + 1
        return True

    def count_locks(self) -> int:
        return sum(path.suffix != ".kv" for path in Path(self._folder.name).iterdir())

    def close(self) -> None:
        self._folder.cleanup()
