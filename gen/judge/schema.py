"""The lines of a log, as far as the judge reads them. Any other line is damaged."""

from typing import Annotated, Literal

import pydantic
from typing_extensions import TypedDict

State = Literal["waiting", "loading", "running", "finished"] | None
Peer = tuple[str, str]  # an engine's id, and that of its request
Time = Annotated[int, pydantic.Field(ge=-(2**62), le=2**62)]
Count = Annotated[int, pydantic.Field(ge=0, le=2**62)]


class Start(pydantic.BaseModel):
    half: Literal["scheduler", "worker"]
    engine: str
    connector: str
    children: list[str]
    vllm: str
    # A scheduler's.
    workers: int = 1
    block_size: int | None = None
    has_mamba: bool = False
    reprefillable: int = 0
    has_one_pool: bool = False
    # A worker's.
    rank: int = 0
    nixl: str | None = None  # the engine id of its pull connector, if that is watched


class Header(pydantic.BaseModel):
    kvspec_log: int
    stream: str
    first: Count
    host: str
    clock: str
    t: Time
    wall: Time
    start: Start


class Params(TypedDict, total=False):
    do_remote_prefill: bool
    do_remote_decode: bool
    remote_engine_id: str
    remote_request_id: str
    remote_block_ids: tuple[int, ...]


class _Line(TypedDict):
    n: Count
    t: Time


class _Bare(_Line):
    event: Literal["start", "tick", "done"]


class _End(_Line):
    event: Literal["end"]
    blocks_in_use: Annotated[int, pydantic.Field(default=0)]


class _Crash(_Line):
    event: Literal["crash"]
    error: str
    place: str


class _Take(_Line):
    event: Literal["take"]
    blocks: list[int]


class _Report(_Line):
    event: Literal["report"]
    received: list[str]
    sent: list[str]
    failed: list[str]
    invalid: list[str]
    other_invalid: Annotated[int, pydantic.Field(default=0)]
    states: dict[str, State]


class _Hear(_Line):
    event: Literal["hear"]
    heartbeats: list[str]
    releases: list[str]
    late: list[str]


class _Heartbeat(_Line):
    event: Literal["heartbeat"]
    engine: str
    requests: list[str]


class _OfRequest(_Line):
    request: str


class _Preempt(_OfRequest):
    event: Literal["preempt"]


class _Add(_OfRequest):
    event: Literal["add"]
    length: int
    params: Params | None
    state: State
    differs_from: str | None


class _Abort(_OfRequest):
    event: Literal["abort"]
    state: State


class _Lookup(_OfRequest):
    event: Literal["lookup"]
    length: int
    computed: int
    hit: int | None
    is_async: bool


class _Alloc(_OfRequest):
    event: Literal["alloc"]
    blocks: list[int]
    external: int


class _Run(_OfRequest):
    event: Literal["run"]
    computed: int


class _Finish(_OfRequest):
    event: Literal["finish"]
    reason: str


class _Answer(_OfRequest):
    event: Literal["answer"]
    holds: bool
    params: Params | None


class _Free(_OfRequest):
    event: Literal["free"]
    blocks: list[int]
    state: State


class _Expire(_OfRequest):
    event: Literal["expire"]
    at: Time
    polled_at: Time | None
    unread: bool


class _WithPeer(_OfRequest):
    peer: Peer


class _Pull(_WithPeer):
    event: Literal["read", "release", "handshake", "ready", "decline"]


class _ReadEnd(_WithPeer):
    event: Literal["read_end"]
    transfers: Count
    running_at: Time | None


class _Fault(_WithPeer):
    event: Literal["fault"]
    fault: str


_OfScheduler = (
    _Add | _Abort | _Lookup | _Take | _Alloc | _Run | _Preempt | _Finish | _Answer | _Free | _Report
)
_OfWorker = _Pull | _ReadEnd | _Fault | _Heartbeat | _Hear | _Expire
_Event = Annotated[
    _Bare | _End | _Crash | _OfScheduler | _OfWorker, pydantic.Field(discriminator="event")
]
parse_event = pydantic.TypeAdapter[_Event](_Event).validator.validate_json
