"""What can happen next, besides the router's actions: the busy loops, P's sender and the clock."""

from model import STRONG, WEAK, action, drive, elapse, initial, require, say
from spec.connectors.mooncake import decode, prefill, sender
from spec.connectors.mooncake.decode import D
from spec.connectors.mooncake.prefill import P
from spec.connectors.mooncake.router import is_up
from spec.connectors.mooncake.settings import (
    ANSWERS_COME_IN_TIME,
    D_BLOCKS,
    PULLS_COME_IN_TIME,
    PULLS_SUCCEED,
    RECOMPUTES,
    REMEMBERS_EXPIRED,
    STALLS,
    WRITES_FAIL,
    transfer_of,
)
from spec.connectors.mooncake.state import TICK_SECONDS, Stage, State
from spec.frame.sizes import BLOCKS, CHUNKS, NAMES, REQUESTS
from spec.vllm import engine_core
from spec.vllm.engine import Role, Status


@initial
def start(s: State) -> None:
    s.prefill.pool.fill(BLOCKS)
    s.decode.pool.fill(D_BLOCKS)
    policy = "recompute" if RECOMPUTES else "fail"
    drive(
        "start", prefill_blocks=BLOCKS, decode_blocks=D_BLOCKS, chunks=CHUNKS, failure_policy=policy
    )


# The engines. A step that would change nothing is left out.


@action(role=(P, D), fairness=WEAK)
def step_begins(s: State, role: Role) -> None:
    require(is_up(s) and engine_core.has_news(s, role))
    engine_core.begin_step(s, role)


@action(role=(P, D), fairness=WEAK)
def step_ends(s: State, role: Role) -> None:
    require(is_up(s))
    engine_core.end_step(s, role)


# P's sender loop, and the transfer engine


@action(fairness=WEAK)
def pulls_arrive(s: State) -> None:
    require(is_up(s) and any(pull.stage is Stage.QUEUED for pull in s.pulls))
    drive("network.deliver_pulls")
    for r in REQUESTS:
        if s.pulls[r].stage is Stage.QUEUED:
            sender.take_pull(s, r)
    sender.serve(s)


def _source(s: State, message: int) -> int:
    """The rig knows a write by a request whose block it reads."""
    return next(
        pull.source or 0
        for r, pull in enumerate(s.pulls)
        if sender.is_in(s, r, message, Stage.WRITING) and pull.target is not None
    )


@action(message=REQUESTS, fairness=WEAK)
def bytes_move(s: State, message: int) -> None:
    require(is_up(s) and sender.is_writing(s, message))
    drive("network.move_bytes", NAMES[_source(s, message)])
    for r in REQUESTS:
        if sender.is_in(s, r, message, Stage.WRITING) and s.pulls[r].target is not None:
            sender.copy_block(s, r)
    sender.end_write(s, message, is_ok=True)
    sender.serve(s)


@action(message=REQUESTS)
def write_fails(s: State, message: int) -> None:
    require(WRITES_FAIL and not PULLS_SUCCEED and is_up(s) and sender.is_writing(s, message))
    drive("network.fail_transfer", NAMES[_source(s, message)])
    say("mooncake", f"fails the write of {NAMES[_source(s, message)]}")
    s.history.record_fault()
    sender.end_write(s, message, is_ok=False)
    sender.serve(s)


# The clock


@action(fairness=STRONG)
def time_passes(s: State) -> None:
    """A busy loop turns in milliseconds, and Mooncake ends a write in less than a tick."""
    require(is_up(s) and not engine_core.has_news(s, P) and not engine_core.has_news(s, D))
    require(not any(pull.is_slow for pull in s.pulls))
    drive("wait", lease_sixths=1)
    elapse(TICK_SECONDS)
    if _is_held_up(s):
        require(STALLS and not any(_would_miss_deadline(s, r) for r in REQUESTS))
        s.history.record_stall()
    prefill.tick(s)
    decode.tick(s)
    sender.tick(s)


def _is_held_up(s: State) -> bool:
    """By the outside world. A write counts, since both sides put a deadline on it."""
    return (
        any(route.owes_prefill or route.owes_decode for route in s.routes)
        or any(pull.stage in (Stage.QUEUED, Stage.WRITING) for pull in s.pulls)
        or s.prefill.in_forward_pass
        or s.decode.in_forward_pass
    )


def _would_miss_deadline(s: State, r: int) -> bool:
    """One that an assumption keeps."""
    send, pull = s.sends[transfer_of(r)], s.pulls[r]
    will_pull = (
        s.routes[r].owes_decode
        or s.decode.requests[r].status is Status.WAITING
        or pull.need_recv
        or pull.stage is Stage.QUEUED
    )
    forgets = (send.expired_ticks_left if REMEMBERS_EXPIRED else send.ticks_left) == 1
    return (
        (PULLS_COME_IN_TIME and will_pull and forgets)
        or (ANSWERS_COME_IN_TIME and pull.patience == 1 and pull.target is not None)
        or (PULLS_SUCCEED and sender.is_waiting(s, r) and pull.ticks_left == 1)
    )
