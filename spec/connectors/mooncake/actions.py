"""What can happen next, after the router's actions: the busy loops, P's sender and the clock."""

from model import WEAK, action, drive, initial, require, say
from spec.connectors.mooncake import router, sender
from spec.connectors.mooncake.protocol import PROTOCOL
from spec.connectors.mooncake.settings import PULLS_SUCCEED, RECOMPUTES, WRITES_FAIL
from spec.connectors.mooncake.state import TICK_SECONDS, Stage, State
from spec.frame import pair
from spec.frame.clock import declare_clock
from spec.frame.protocol import is_up
from spec.frame.sizes import CHUNKS, NAMES, REQUESTS
from spec.frame.steps import declare_steps

__all__ = ["router", "time_passes"]


@initial
def start(s: State) -> None:
    pair.start(s, chunks=CHUNKS, failure_policy="recompute" if RECOMPUTES else "fail")


declare_steps(PROTOCOL)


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


time_passes = declare_clock(PROTOCOL, TICK_SECONDS)
