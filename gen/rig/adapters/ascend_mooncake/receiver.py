"""Stops D's receiving thread at two points, so that it moves only when the test says so."""

import enum
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from gen.rig.adapters.ascend_mooncake.teardown import PATIENCE_SECONDS, Stopped
from gen.rig.errors import RigError


class StopPoint(enum.Enum):
    READ = enum.auto()  # before the bytes move
    DONE = enum.auto()  # before "done" leaves


class Receiver:
    """The thread serves one job at a time, so it is stopped at one point at most."""

    def __init__(self, on_job: Callable[[str], None]) -> None:
        self._on_job = on_job
        self._changed = threading.Condition()
        self._jobs: deque[Any] = deque()
        self._request_id = ""  # of the job in hand
        self._point: StopPoint | None = None
        self._is_idle = True
        self._is_closed = False

    # The connector's side: its queue of jobs, and the points where it stops.

    def put(self, job: Any) -> None:
        if "request_id" not in job:
            raise RigError("vllm-ascend's API has moved: a transfer job has no `request_id`")
        with self._changed:
            self._jobs.append(job)
            self._changed.notify_all()
        self._on_job(job["request_id"])

    def get(self) -> Any:
        with self._changed:
            self._is_idle = True
            self._pause(until=lambda: bool(self._jobs))
            job = self._jobs.popleft()
            self._request_id, self._is_idle = job["request_id"], False
            return job

    def task_done(self) -> None:
        pass

    def stop_at(self, point: StopPoint) -> str:
        with self._changed:
            self._point = point
            self._pause(until=lambda: self._point is None)
            return self._request_id

    def _pause(self, until: Callable[[], bool]) -> None:
        self._changed.notify_all()
        self._changed.wait_for(lambda: self._is_closed or until())
        if self._is_closed:
            raise Stopped

    # The test's side.

    def wait(self) -> StopPoint | None:
        """Let the thread run until it has stopped, or has nothing to do."""
        with self._changed:
            if not self._changed.wait_for(
                lambda: self._point or (self._is_idle and not self._jobs), PATIENCE_SECONDS
            ):
                raise RigError(f"D's receiving thread made no progress in {PATIENCE_SECONDS} s")
            return self._point

    @property
    def queued(self) -> list[str]:
        return [job["request_id"] for job in self._jobs]

    def held_at(self, point: StopPoint) -> str | None:
        return self._request_id if self.wait() is point else None

    def open(self) -> str:
        """Let the stopped thread go on, and return whose job went through."""
        with self._changed:
            request_id, self._point = self._request_id, None
            self._changed.notify_all()
        self.wait()
        return request_id

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
