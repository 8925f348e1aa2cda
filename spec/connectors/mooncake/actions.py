"""What can happen next, after the router's actions: the busy loops, P's sender and the clock."""

from model import WEAK, action, cover, drive, initial, require, say
from spec.connectors.mooncake import assumed, decode, layerwise, router, sender
from spec.connectors.mooncake.components import WORKER
from spec.connectors.mooncake.phases import decode_phase
from spec.connectors.mooncake.protocol import PROTOCOL
from spec.connectors.mooncake.settings import (
    CONNECTIONS_LOST,
    CONNECTIONS_OUTLAST_WRITES,
    LAYER_WRITES_SUCCEED,
    LAYERWISE,
    NUM_WORKERS,
    P_BLOCKS,
    PULL_NAMES,
    PULLS,
    PULLS_SUCCEED,
    RECOMPUTES,
    WRITES_FAIL,
    request_of,
)
from spec.connectors.mooncake.state import LAYERS, TICK_SECONDS, WRITES, Stage, State
from spec.frame import pair
from spec.frame.clock import declare_clock
from spec.frame.protocol import is_up
from spec.frame.sizes import CHUNKS, NAMES, REQUESTS
from spec.frame.steps import declare_steps

__all__ = ["router", "time_passes"]


@initial
def start(s: State) -> None:
    mode = {"transfer_mode": "layerwise"} if LAYERWISE else {}
    workers = {"num_workers": NUM_WORKERS} if sender.TASKS_CAN_RUN_OUT else {}
    policy = "recompute" if RECOMPUTES else "fail"
    pair.start(s, P_BLOCKS, chunks=CHUNKS, failure_policy=policy, **mode, **workers)


declare_steps(PROTOCOL)


# P's sender loop, and the transfer engine


@action(fairness=WEAK)
def pulls_arrive(s: State) -> None:
    require(is_up(s) and any(pull.stage is Stage.QUEUED for pull in s.pulls))
    drive("network.deliver_pulls")
    for message in list(s.messages):
        if message is not None and sender.has(s, message, Stage.QUEUED):
            (layerwise.receive_decode_ready if LAYERWISE else sender.receive)(s, message)


def _source(s: State, message: int) -> int:
    """The rig knows a write by a request whose block it reads."""
    return next(
        pull.source or 0
        for r, pull in enumerate(s.pulls)
        if sender.is_in(s, r, message, Stage.WRITING) and pull.target is not None
    )


@action(message=REQUESTS, fairness=WEAK)
def bytes_move(s: State, message: int) -> None:
    require(not LAYERWISE and is_up(s) and sender.is_writing(s, message))
    require(not assumed.write_would_beat_rejection(s, message))
    drive("network.move_bytes", NAMES[_source(s, message)])
    for r in REQUESTS:
        if sender.is_in(s, r, message, Stage.WRITING) and s.pulls[r].target is not None:
            sender.copy_block(s, r)
    sender.end_write(s, message, is_ok=True)


@action(message=REQUESTS)
def write_fails(s: State, message: int) -> None:
    require(WRITES_FAIL and not PULLS_SUCCEED and not LAYERWISE)
    require(is_up(s) and sender.is_writing(s, message))
    drive("network.fail_transfer", NAMES[_source(s, message)])
    say(
        "mooncake",
        f"fails the write of {NAMES[_source(s, message)]}",
        at=WORKER._send_blocks,
        by="mooncake",
        to="P worker",
    )
    for r in REQUESTS:
        s.history.record_fault(r, sender.is_in(s, r, message, Stage.WRITING))
    sender.end_write(s, message, is_ok=False)


@action(r=PULLS)
def connection_is_lost(s: State, r: int) -> None:
    """The one that carries the request's message. Any ack on its way is lost with it."""
    message = s.pulls[r].message
    awaited = [decode.is_awaited(s, each, message) for each in PULLS]
    require(CONNECTIONS_LOST and is_up(s) and awaited[r] and not any(awaited[:r]))
    if CONNECTIONS_OUTLAST_WRITES:
        require(not any(awaited[p] and assumed.may_be_written(s, p) for p in PULLS))
    cover("the connection is lost", decode_phase(s, request_of(r)))
    drive("network.lose_connection", PULL_NAMES[r])
    say("zmq", f"loses the connection of {PULL_NAMES[r]}'s pull", to="D worker")
    for each in REQUESTS:
        s.history.record_fault(each, awaited[each])
    decode.fail_message(s, message)


# Layerwise mode


def _end_layer_write(s: State, write: int, step: str, is_ok: bool) -> None:
    r, layer = divmod(write, len(LAYERS))
    require(LAYERWISE and is_up(s) and layerwise.is_in(s.layerwise[r].layers[layer], write))
    drive(step, NAMES[r], layer=layer)
    if not is_ok:
        say(
            "mooncake",
            f"fails the write of layer {layer} of {NAMES[r]}",
            at=WORKER._send_batch,
            by="mooncake",
            to="P worker",
        )
        for each, state in enumerate(s.layerwise):
            s.history.record_fault(each, any(layerwise.is_in(one, write) for one in state.layers))
    layerwise.end_write(s, write, is_ok)


@action(write=WRITES, fairness=WEAK)
def layers_move(s: State, write: int) -> None:
    _end_layer_write(s, write, "network.move_bytes", is_ok=True)


@action(write=WRITES)
def layer_write_fails(s: State, write: int) -> None:
    require(WRITES_FAIL and not LAYER_WRITES_SUCCEED)
    _end_layer_write(s, write, "network.fail_transfer", is_ok=False)


@action(fairness=WEAK)
def acks_arrive(s: State) -> None:
    require(is_up(s) and any(pull.ack is not None for pull in s.pulls))
    drive("network.deliver_acks")
    decode.receive_acks(s)


time_passes = declare_clock(PROTOCOL, TICK_SECONDS)
