"""The state of both halves and of the CPU tier. A prompt is one block, and one chunk."""

from enum import Enum, auto
from typing import Annotated, Protocol

from model import Range, Record, Size
from spec.frame.sizes import IDS, MAX_TOKENS, REQUESTS, BlockId, RequestId
from spec.vllm import request_queue
from spec.vllm.engine import Cluster


class Presence(Enum):
    ABSENT = auto()
    WRITING = auto()
    READY = auto()


class Chunk(Record):
    """CPUOffloadingManager's entry for one prompt."""

    presence: Presence = Presence.ABSENT
    readers: Annotated[int, Range(0, len(IDS))] = 0  # ref_cnt
    is_right: bool = False  # it holds its prompt's KV; the manager does not know

    @property
    def is_busy(self) -> bool:
        return self.presence is Presence.WRITING or self.readers > 0


class Stage(Enum):
    NONE = auto()
    UNSUBMITTED = auto()  # a store waits for the worker's next step
    SUBMITTED = auto()
    ENDED = auto()
    REPORTED = auto()  # in the worker's metadata, on its way to the scheduler half


class Job(Record):
    """A request has at most one, since it has one chunk."""

    stage: Stage = Stage.NONE
    is_store: bool = False
    block: BlockId | None = None  # until the copy
    blocks_compute: bool = False  # the compute stream waits for it
    has_failed: bool = False
    is_fatal: bool = False  # it failed, and may still land

    @property
    def is_pending_store(self) -> bool:
        return self.is_store and self.stage in (Stage.UNSUBMITTED, Stage.SUBMITTED)

    @property
    def is_load(self) -> bool:
        return self.stage is not Stage.NONE and not self.is_store


class Tracker(Record):
    """RequestOffloadState, and what the scheduler's output will say of the request."""

    is_known: bool = False
    block: BlockId | None = None  # as it was last scheduled
    was_offered: bool = False  # the next chunk to store lies past the prompt
    load_failed: bool = False
    was_running: bool = False
    is_preempted: bool = False  # in preempted_req_ids
    is_finished: bool = False
    was_skipped: bool = False  # its lookup was put off
    has_overtaken: bool = False  # its load was admitted past such a request


class Offloading(Record):
    trackers: Annotated[list[Tracker], Size(len(IDS))]
    jobs: Annotated[list[Job], Size(len(IDS))]
    # The order of a batch, where Engine.admitted has none. It decides which block is reused first.
    admitted: Annotated[list[RequestId | None], Size(len(IDS))]
    tier: Annotated[list[Chunk], Size(len(REQUESTS))]
    quarantined: Annotated[int, Range(0, len(REQUESTS))] = 0  # chunks that are lost to the tier
    retries_drains: bool = False  # a job has ended since a finished request found no room
    refuses_stores: bool = False
    refuses_next: Annotated[list[bool], Size(len(IDS))]  # the next job of each request
    # What the newest step found, before any flush. Only witnesses and assumptions read these.
    preempted_under_store: bool = False
    load_under_store: bool = False
    zeroing_under_store: bool = False
    has_recomputed: bool = False  # a chunk that the tier had ready. Only LoadedAgain reads it.

    def admit(self, r: int) -> None:
        if r not in self.admitted and MAX_TOKENS == 1:
            request_queue.append(self.admitted, r)

    @property
    def has_jobs(self) -> bool:
        return any(job.stage is not Stage.NONE for job in self.jobs)

    @property
    def is_clean(self) -> bool:
        is_untracked = all(tracker == Tracker() for tracker in self.trackers)
        return is_untracked and not self.has_jobs and not any(each.is_busy for each in self.tier)


class Offloads(Cluster, Protocol):
    offloading: Offloading
