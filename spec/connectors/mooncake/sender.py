"""send_kv_to_decode: one of P's few sender tasks serves one message of D's.

It writes all of the message's ready requests at once, answers, and waits for the others. Answers
reach D at once: a slow one looks the same as a slow step on D.
"""

from model import cover, say, signal
from spec.connectors.mooncake import decode
from spec.connectors.mooncake.components import WORKER
from spec.connectors.mooncake.phases import prefill_phase
from spec.connectors.mooncake.settings import (
    LAYERWISE,
    PULL_NAMES,
    PULLS,
    REMEMBERS_SENT,
    SENDER_TASKS,
    WAITS_TIME_OUT,
    request_of,
)
from spec.connectors.mooncake.state import TIMEOUT, Send, Stage, State
from spec.frame.children import have_one_prompt
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm import request_queue
from spec.vllm.block_pool import Block

TASKS_CAN_RUN_OUT = len(PULLS) > SENDER_TASKS


def is_in(s: State, p: int, message: int, stage: Stage) -> bool:
    return s.pulls[p].message == message and s.pulls[p].stage is stage


def has(s: State, message: int, stage: Stage) -> bool:
    return any(is_in(s, p, message, stage) for p in PULLS)


def is_writing(s: State, message: int) -> bool:
    return has(s, message, Stage.WRITING)


def is_waiting(s: State, p: int) -> bool:
    """Whether the pull's timeout is running, which it does only in a sender task."""
    pull = s.pulls[p]
    has_task = pull.stage in (Stage.WAITING, Stage.ORPHANED) and not LAYERWISE
    return has_task and not is_writing(s, pull.message)


def _with_tasks(s: State) -> list[int]:
    """The messages that have a task, or are next to get one: the oldest."""
    return [message for message in list(s.messages[:SENDER_TASKS]) if message is not None]


def receive(s: State, message: int) -> None:
    """_mooncake_sender_listener."""
    if not TASKS_CAN_RUN_OUT or message in _with_tasks(s):
        _take(s, message, Stage.QUEUED)
        _send_what_is_ready(s, message)
        return
    for p, pull in enumerate(s.pulls):
        if is_in(s, p, message, Stage.QUEUED):
            say(
                "P",
                f"has no free sender task for the {decode.kind_of(s, p)} of {PULL_NAMES[p]}",
                at=WORKER._mooncake_sender_listener,
            )
            pull.stage = Stage.BACKLOGGED


def wake(s: State) -> None:
    """Some entries have become ready. Their tasks wake in P's order, and then oldest first."""
    for r in REQUESTS:
        for message in _with_tasks(s):
            if any(s.transfer_of(p) == r and _is_ready(s, p, message) for p in PULLS):
                _send_what_is_ready(s, message)
    take_backlog(s)


def take_backlog(s: State) -> None:
    """Each free task takes a message before any of them goes on, and may soon be free again."""
    for _ in PULLS[SENDER_TASKS:]:
        message = _next_in_backlog(s)
        if message is not None:
            _take(s, message, Stage.BACKLOGGED)
            if _next_in_backlog(s) is None:
                for each in _with_tasks(s):
                    _send_what_is_ready(s, each)


def _next_in_backlog(s: State) -> int | None:
    return next((m for m in _with_tasks(s) if has(s, m, Stage.BACKLOGGED)), None)


def _take(s: State, message: int, stage: Stage) -> None:
    for p in PULLS:
        if is_in(s, p, message, stage):
            _take_pull(s, p)
    _end_if_done(s, message)


def _take_pull(s: State, p: int) -> None:
    r = request_of(p)
    send, pull, route = s.sends[s.transfer_of(p)], s.pulls[p], s.routes[r]
    cover("the pull arrives" if p == r else "the rejection arrives", prefill_phase(s, r))
    if not send.has_entry and send.expired_ticks_left is not None:
        say(
            "P",
            f"refuses the {decode.kind_of(s, p)} of {PULL_NAMES[p]}, whose transfer it has dropped",
            at=WORKER.send_kv_to_decode,
            to="D worker",
        )
        _answer(s, p, is_ok=False)
        return
    say(
        "P",
        f"takes the {decode.kind_of(s, p)} of {PULL_NAMES[p]}"
        + ", and makes a placeholder" * (not send.has_entry),
        at=WORKER.send_kv_to_decode,
    )
    has_ended = route.to_prefill and not s.prefill.requests[r].is_live
    was_held = has_ended and not (route.is_lost or route.is_cancelled or route.stops)
    s.seen.pull_after_expiry |= p == r and was_held and not send.has_entry
    s.seen.rejection_after_transfer |= p != r and was_held and not send.has_entry
    send.has_entry = True
    pull.stage, pull.ticks_left = Stage.WAITING, TIMEOUT


def _is_ready(s: State, p: int, message: int) -> bool:
    has_hold = is_in(s, p, message, Stage.WAITING) and s.sends[s.transfer_of(p)].owner is not None
    return has_hold or is_in(s, p, message, Stage.DROPPED)


def _send_what_is_ready(s: State, message: int) -> None:
    if is_writing(s, message) or not any(_is_ready(s, p, message) for p in PULLS):
        return
    has_bytes = False
    for p, pull in enumerate(s.pulls):
        if is_in(s, p, message, Stage.DROPPED):
            say(
                "P",
                f"leaves {PULL_NAMES[p]} unanswered, since its transfer has just ended",
                at=WORKER.send_kv_to_decode,
            )
            pull.stage, pull.ticks_left = Stage.ABSENT, 0
            s.seen.unanswered_pull |= pull.target is not None
            decode.clear_if_over(s, p)
        elif _is_ready(s, p, message):
            pull.stage, pull.ticks_left = Stage.WRITING, 0
            pull.source = s.sends[s.transfer_of(p)].owner
            has_bytes |= pull.target is not None
    if not has_bytes:
        _respond(s, message, is_ok=True)


def copy_block(s: State, r: int) -> None:
    pull = s.pulls[r]
    assert pull.source is not None and pull.target is not None
    block = s.prefill.requests[pull.source].block
    is_lost = s.decode.requests[r].block != pull.target
    say(
        "mooncake",
        f"writes {NAMES[pull.source]}'s block"
        + ", which P has freed," * (block is None)
        + " into "
        + (f"the one that {NAMES[r]} has lost on D" if is_lost else f"{NAMES[r]}'s on D"),
        at=WORKER._send_blocks,
        by="P worker",
        to="D worker",
    )
    kv = None if block is None else s.prefill.pool.blocks[block].kv
    kv = r if kv is not None and have_one_prompt(kv, r) else kv
    dangling = block is None or not have_one_prompt(pull.source, r)
    s.decode.pool.blocks[pull.target] = Block(kv=kv, dangling=dangling)
    s.history.use_after_free |= is_lost
    s.seen.write_after_giving_up |= pull.patience is None


def end_write(s: State, message: int, is_ok: bool) -> None:
    _respond(s, message, is_ok)
    _send_what_is_ready(s, message)
    take_backlog(s)


def _respond(s: State, message: int, is_ok: bool) -> None:
    """The first pull to succeed ends the transfer. After a failure the entry stays."""
    for p in PULLS:
        if is_in(s, p, message, Stage.WRITING):
            send = s.sends[s.transfer_of(p)]
            if is_ok and send.owner is not None and not s.pulls[p].has_lost_entry:
                s.holds[send.owner].finished = True
                remove_entry(s, s.transfer_of(p))
                if REMEMBERS_SENT:
                    send.expired_ticks_left = TIMEOUT
            _answer(s, p, is_ok)
    for pull in s.pulls:
        if pull.message == message and pull.stage in (Stage.WAITING, Stage.ORPHANED):
            pull.ticks_left = TIMEOUT
    decode.restart_timeout(s, message)
    _end_if_done(s, message)


def _end_if_done(s: State, message: int) -> None:
    if all(pull.message != message or pull.stage is Stage.ABSENT for pull in s.pulls):
        request_queue.remove(s.messages, message)
        decode.receive_finish(s, message)


def remove_entry(s: State, transfer: int) -> None:
    was_ready = s.sends[transfer].owner is not None
    s.sends[transfer] = Send(expired_ticks_left=s.sends[transfer].expired_ticks_left)
    for p, pull in enumerate(s.pulls):
        if s.transfer_of(p) == transfer and pull.stage is Stage.WAITING:
            pull.stage = Stage.DROPPED if was_ready else Stage.ORPHANED
        pull.has_lost_entry |= s.transfer_of(p) == transfer and pull.stage is Stage.WRITING


def tick(s: State) -> None:
    """A pull that times out leaves its entry in the table."""
    for p, pull in enumerate(s.pulls):
        pull.is_slow = pull.stage is Stage.WRITING
        if is_waiting(s, p):
            pull.ticks_left = max(pull.ticks_left - 1, 0)
    for p, pull in enumerate(s.pulls):
        if WAITS_TIME_OUT and is_waiting(s, p) and pull.ticks_left == 0:
            cover("the pull times out", prefill_phase(s, request_of(p)))
            say(
                "P",
                f"refuses the {decode.kind_of(s, p)} of {PULL_NAMES[p]}, which has waited too long",
                at=WORKER.send_kv_to_decode,
                to="D worker",
            )
            message = pull.message
            _answer(s, p, is_ok=False)
            _end_if_done(s, message)
    if not LAYERWISE:
        take_backlog(s)


def _answer(s: State, p: int, is_ok: bool) -> None:
    pull, message = s.pulls[p], s.pulls[p].message
    signal(f"prefill {'confirms' if is_ok else 'refuses'} {PULL_NAMES[p]}")
    s.seen.refusal |= not is_ok
    decode.receive_result(s, p, is_ok)
    decode.restart_timeout(s, message)
    pull.stage, pull.message, pull.ticks_left = Stage.ABSENT, 0, 0
    pull.is_slow = pull.has_lost_entry = False
    pull.source = pull.target = None
