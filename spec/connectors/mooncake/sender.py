"""send_kv_to_decode: the task on P's sender loop that serves one message of D's.

It writes all of the message's ready requests at once, answers, and waits for the others. Answers
reach D at once: a slow one looks the same as a slow step on D.
"""

from model import cover, say, signal
from spec.connectors.mooncake import decode
from spec.connectors.mooncake.components import WORKER
from spec.connectors.mooncake.phases import prefill_phase
from spec.connectors.mooncake.settings import LAYERWISE, transfer_of
from spec.connectors.mooncake.state import TIMEOUT, Send, Stage, State
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm.block_pool import Block


def is_in(s: State, r: int, message: int, stage: Stage) -> bool:
    return s.pulls[r].message == message and s.pulls[r].stage is stage


def is_writing(s: State, message: int) -> bool:
    return any(is_in(s, r, message, Stage.WRITING) for r in REQUESTS)


def is_waiting(s: State, r: int) -> bool:
    """Whether the pull's timeout is running, which it does only in a sender task."""
    pull = s.pulls[r]
    has_task = pull.stage in (Stage.WAITING, Stage.ORPHANED) and not LAYERWISE
    return has_task and not is_writing(s, pull.message)


def take_pull(s: State, r: int) -> None:
    send, pull, route = s.sends[transfer_of(r)], s.pulls[r], s.routes[r]
    cover("the pull arrives", prefill_phase(s, r))
    if not send.has_entry and send.expired_ticks_left is not None:
        say(
            "P",
            f"refuses the pull of {NAMES[r]}, whose transfer it has dropped",
            at=WORKER.send_kv_to_decode,
            to="D worker",
        )
        _answer(s, r, is_ok=False)
        return
    say(
        "P",
        f"takes the pull of {NAMES[r]}" + ", and makes a placeholder" * (not send.has_entry),
        at=WORKER.send_kv_to_decode,
    )
    has_ended = route.to_prefill and not s.prefill.requests[r].is_live
    was_held = has_ended and not (route.is_lost or route.is_cancelled or route.stops)
    s.seen.pull_after_expiry |= was_held and not send.has_entry
    send.has_entry = True
    pull.stage, pull.ticks_left = Stage.WAITING, TIMEOUT


def serve(s: State) -> None:
    for message in REQUESTS:
        if is_writing(s, message):
            continue
        has_bytes = False
        for r, pull in enumerate(s.pulls):
            owner = s.sends[transfer_of(r)].owner
            if is_in(s, r, message, Stage.WAITING) and owner is not None:
                pull.stage, pull.source, pull.ticks_left = Stage.WRITING, owner, 0
                has_bytes |= pull.target is not None
        if is_writing(s, message) and not has_bytes:
            end_write(s, message, is_ok=True)


def copy_block(s: State, r: int) -> None:
    pull = s.pulls[r]
    assert pull.source is not None and pull.target is not None
    block = s.prefill.requests[pull.source].block
    is_lost = s.decode.requests[r].block != pull.target
    say(
        "mooncake",
        f"writes {NAMES[pull.source]}'s block into "
        + (f"the one that {NAMES[r]} has lost on D" if is_lost else f"{NAMES[r]}'s on D"),
        at=WORKER._send_blocks,
        by="P worker",
        to="D worker",
    )
    kv = None if block is None else s.prefill.pool.blocks[block].kv
    s.decode.pool.blocks[pull.target] = Block(kv=kv, dangling=block is None or pull.source != r)
    s.history.use_after_free |= is_lost
    s.seen.write_after_giving_up |= pull.patience is None


def end_write(s: State, message: int, is_ok: bool) -> None:
    """After a failure the entry stays, until its hold runs out."""
    for r in REQUESTS:
        if is_in(s, r, message, Stage.WRITING):
            owner = s.sends[transfer_of(r)].owner
            if is_ok and owner is not None:
                s.holds[owner].finished = True
                remove_entry(s, transfer_of(r))
            _answer(s, r, is_ok)
    for r, pull in enumerate(s.pulls):
        if pull.message == message and is_waiting(s, r):
            pull.ticks_left = TIMEOUT


def remove_entry(s: State, transfer: int) -> None:
    s.sends[transfer] = Send(expired_ticks_left=s.sends[transfer].expired_ticks_left)
    for r, pull in enumerate(s.pulls):
        if transfer_of(r) == transfer and pull.stage is Stage.WAITING:
            pull.stage = Stage.ORPHANED


def tick(s: State) -> None:
    """A pull that times out leaves its entry in the table."""
    for r, pull in enumerate(s.pulls):
        pull.is_slow = pull.stage is Stage.WRITING
        if is_waiting(s, r):
            pull.ticks_left -= 1
    for r, pull in enumerate(s.pulls):
        if is_waiting(s, r) and pull.ticks_left == 0:
            cover("the pull times out", prefill_phase(s, r))
            say(
                "P",
                f"refuses the pull of {NAMES[r]}, which has waited too long",
                at=WORKER.send_kv_to_decode,
                to="D worker",
            )
            _answer(s, r, is_ok=False)


def _answer(s: State, r: int, is_ok: bool) -> None:
    pull = s.pulls[r]
    signal(f"prefill {'confirms' if is_ok else 'refuses'} {NAMES[r]}")
    s.seen.refusal |= not is_ok
    decode.receive_result(s, r, is_ok)
    decode.restart_timeout(s, pull.message)
    pull.stage, pull.message, pull.ticks_left, pull.is_slow = Stage.ABSENT, 0, 0, False
    pull.source = pull.target = None
