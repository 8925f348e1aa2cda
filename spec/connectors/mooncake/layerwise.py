"""MooncakeConnector on P, with transfer_mode = "layerwise".

The sender loop only queues D's pulls and sends acks. The model thread does the rest, so nothing
is written, expires or is reported unless P steps.
"""

from model import cover, say, signal
from spec.connectors.mooncake import decode
from spec.connectors.mooncake.components import HANDLER, SCHEDULER_HALF, WORKER
from spec.connectors.mooncake.phases import decode_phase, prefill_phase
from spec.connectors.mooncake.settings import (
    PULL_NAMES,
    PULLS,
    REJECTIONS,
    request_of,
)
from spec.connectors.mooncake.state import (
    LAYERS,
    TICK_SECONDS,
    TIMEOUT,
    Ack,
    Changes,
    Layer,
    LayerStatus,
    RequestState,
    Send,
    Stage,
    State,
)
from spec.frame.reports import report_sent
from spec.frame.sizes import CHUNKS, NAMES, REQUESTS
from spec.vllm import request_queue
from spec.vllm.block_pool import Block
from spec.vllm.engine import Connector, Status


class LayerwiseProducer(Connector):
    supports_transfer_polling = False

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        """An aborted request keeps its block too, since a write may be reading it."""
        is_length_capped = normally and not s.routes[r].stops
        s.holds[r].changes[0] = Changes(
            need_send=is_length_capped, not_processed=not is_length_capped
        )
        has_block = s.prefill.requests[r].block is not None
        if has_block:
            say("P", f"keeps {NAMES[r]}'s block", at=SCHEDULER_HALF.request_finished)
        return has_block

    def on_preempted(self, s: State, r: int) -> None:
        s.holds[r].was_preempted = True

    def pre_forward(self, s: State) -> None:
        """_start_layerwise_step, if the scheduler half has got that far."""
        if any(hold.was_preempted for hold in s.holds):
            say("P", "raises: a request was preempted", at=SCHEDULER_HALF._build_layerwise_meta)
            s.history.crashed = True
            return
        if has_failed_write(s):
            say("P", "raises: a write has failed", at=WORKER._finish_pending_send)
            s.history.crashed = True
            return
        for r in REQUESTS:
            if s.holds[r].changes[0].not_processed:
                _drain(s, r)
        _process_decode_ready_requests(s)
        for r in REQUESTS:
            _apply_metadata(s, r)
        if not any(_is_prefilling(s, r) for r in REQUESTS):
            _process_pending_transfers(s, computed_layers=0)

    def wait_for_save(self, s: State) -> None:
        """Stands for each layer's save_kv_layer, and then for wait_for_save."""
        if any(_is_prefilling(s, r) for r in REQUESTS):
            for layer in LAYERS:
                _process_pending_transfers(s, computed_layers=layer + 1)
            for r in REQUESTS:
                s.layerwise[r].sealed |= _is_in_final_chunk(s, r)
            _process_pending_transfers(s, computed_layers=0)

    def get_transfer_results(self, s: State) -> None:
        """_get_finished_layerwise."""
        for r, send in enumerate(s.sends):
            if send.has_entry and not is_writing(s, r):
                _finish_request(s, r)
            if send.expired_ticks_left == 0:
                send.expired_ticks_left = None
            if s.holds[r].finished:
                report_sent("P", s.prefill, r, WORKER._get_finished_layerwise)
                s.holds[r].finished = False

    def has_news(self, s: State) -> bool:
        has_pulls = any(pull.stage is Stage.READY for pull in s.pulls)
        return (
            has_pulls
            or has_failed_write(s)
            or any(
                s.sends[r].expired_ticks_left == 0
                or (_is_overdue(s, r) and not s.layerwise[r].has_error)
                or (_has_ended(s, r) and s.layerwise[r].inference_finished and not is_writing(s, r))
                for r in REQUESTS
            )
        )


# The model thread


def _is_prefilling(s: State, r: int) -> bool:
    return s.prefill.requests[r].status is Status.RUNNING


def _is_in_final_chunk(s: State, r: int) -> bool:
    return _is_prefilling(s, r) and s.prefill.requests[r].computed_chunks == CHUNKS


def _is_overdue(s: State, r: int) -> bool:
    """There is no deadline from the request's first chunk to the step after its last."""
    send = s.sends[r]
    has_deadline = send.owner is None or s.layerwise[r].inference_finished
    return send.has_entry and has_deadline and send.ticks_left == 0


def _has_ended(s: State, r: int) -> bool:
    return s.layerwise[r].is_ack_scheduled or s.layerwise[r].has_error


def _drain(s: State, r: int) -> None:
    """The model thread waits for the writes of an aborted request, and cancels its ack."""
    s.layerwise[r].has_error = True
    for layer in s.layerwise[r].layers:
        if layer.status is LayerStatus.WRITING:
            say("P", f"waits for a write of {NAMES[r]}", at=WORKER._finish_pending_send)
            end_write(s, layer.write, is_ok=True)


def _process_decode_ready_requests(s: State) -> None:
    """An id may still be retired here, if P has been idle since before it was due to go."""
    for p, pull in enumerate(s.pulls):
        r = request_of(p)
        is_over = s.sends[r].expired_ticks_left is not None or s.layerwise[r].is_ack_scheduled
        if pull.stage is Stage.READY and is_over:
            _send_ack(s, p, Ack.ERROR)
        elif pull.stage is Stage.READY:
            say("P", f"notes where {NAMES[r]} is to go", at=WORKER.process_decode_ready_requests)
            pull.stage = Stage.WAITING
            if not s.sends[r].has_entry:
                s.sends[r].has_entry, s.sends[r].ticks_left = True, TIMEOUT


def _apply_metadata(s: State, r: int) -> None:
    send, state, changes = s.sends[r], s.layerwise[r], s.holds[r].changes[0]
    if _is_prefilling(s, r):
        send.has_entry, send.owner, send.ticks_left = True, r, 0
    if changes.need_send:
        say(
            "P",
            f"puts {NAMES[r]} on hold for {TIMEOUT * TICK_SECONDS} s",
            at=WORKER._start_layerwise_step,
        )
        state.inference_finished, send.ticks_left = True, TIMEOUT
    if changes.not_processed:
        cover("P drops a layerwise transfer", decode_phase(s, r))
        say("P", f"drops the transfer of {NAMES[r]}", at=WORKER._start_layerwise_step)
        _finish_destination(s, r)
        _retire_request(s, r)
        s.holds[r].finished = s.prefill.requests[r].status is Status.FINISHED
    s.holds[r].changes[0] = Changes()


def _process_pending_transfers(s: State, computed_layers: int) -> None:
    """All the layers that are ready and unsent go in one write, named for the first of them."""
    write = None
    for r, state in enumerate(s.layerwise):
        pull = s.pulls[r]
        _expire(s, r)
        if state.has_error or pull.target is None or not _has_destination(s, r):
            continue
        for index, layer in enumerate(state.layers):
            is_ready = state.sealed or (_is_in_final_chunk(s, r) and index < computed_layers)
            if is_ready and layer.status is LayerStatus.UNSENT:
                say(
                    "P",
                    f"starts to write layer {index} of {NAMES[r]}",
                    at=WORKER._submit_available_layers,
                )
                write = r * len(LAYERS) + index if write is None else write
                layer.status, layer.write, pull.stage = LayerStatus.WRITING, write, Stage.WRITING
    for r in REQUESTS:
        if not s.layerwise[r].has_error:
            _finish_destination(s, r)


def _has_destination(s: State, p: int) -> bool:
    """Whether the model thread has the pull, which has had no ack yet."""
    return s.pulls[p].stage in (Stage.WAITING, Stage.WRITING)


def _expire(s: State, r: int) -> None:
    if _is_overdue(s, r) and not s.layerwise[r].has_error:
        cover("a layerwise transfer expires", decode_phase(s, r))
        say("P", f"lets the transfer of {NAMES[r]} expire", at=WORKER._get_finished_layerwise)
        s.layerwise[r].has_error = True


def _finish_destination(s: State, r: int) -> None:
    """A release needs no layer, so its ack does not wait for the prefill."""
    state = s.layerwise[r]
    for p in PULLS:
        if request_of(p) != r or not _has_destination(s, p):
            continue
        if state.has_error:
            _send_ack(s, p, Ack.ERROR)
        elif s.pulls[p].target is None:
            state.is_ack_scheduled = True
            _send_ack(s, p, Ack.OK)
        elif state.sealed and all(each.status is not LayerStatus.UNSENT for each in state.layers):
            state.is_ack_scheduled = True
            _complete_after_sends(s, r)


def _finish_request(s: State, r: int) -> None:
    state, is_known = s.layerwise[r], s.sends[r].owner is not None
    _expire(s, r)
    _finish_destination(s, r)
    if not _has_ended(s, r):
        return
    is_done = state.inference_finished or (state.sealed and not state.has_error)
    if is_known and is_done and not state.transfer_finished:
        state.transfer_finished = s.holds[r].finished = True
    if state.inference_finished or (state.has_error and not is_known):
        _retire_request(s, r)


def _retire_request(s: State, r: int) -> None:
    """The sender loop prunes its own copy of the retired ids only here."""
    for other, state in enumerate(s.layerwise):
        state.is_in_retired &= bool(s.sends[other].expired_ticks_left)
    s.sends[r] = Send(expired_ticks_left=TIMEOUT)
    s.layerwise[r] = RequestState(is_in_retired=True)


# The sending threads


def is_writing(s: State, r: int) -> bool:
    return any(layer.status is LayerStatus.WRITING for layer in s.layerwise[r].layers)


def has_failed_write(s: State) -> bool:
    return any(each.status is LayerStatus.FAILED for state in s.layerwise for each in state.layers)


def is_in(layer: Layer, write: int) -> bool:
    return layer.status is LayerStatus.WRITING and layer.write == write


def end_write(s: State, write: int, is_ok: bool) -> None:
    """_send_batch."""
    for r, state in enumerate(s.layerwise):
        pull = s.pulls[r]
        for index, layer in enumerate(state.layers):
            if is_in(layer, write):
                layer.status, layer.write = LayerStatus.SENT if is_ok else LayerStatus.FAILED, 0
                if is_ok:
                    _copy_layer(s, r, index)
        if pull.stage is Stage.WRITING and not is_writing(s, r):
            pull.stage, pull.is_slow = Stage.WAITING, False
            _complete_after_sends(s, r)


def _is_sent(s: State, r: int) -> bool:
    return all(layer.status is LayerStatus.SENT for layer in s.layerwise[r].layers)


def _copy_layer(s: State, r: int, layer: int) -> None:
    pull = s.pulls[r]
    assert pull.target is not None
    is_lost = s.decode.requests[r].block != pull.target
    say(
        "mooncake",
        f"writes layer {layer} of {NAMES[r]} into "
        + ("the block that it has lost on D" if is_lost else "its block on D"),
        at=WORKER._send_batch,
        by="P worker",
        to="D worker",
    )
    s.decode.pool.blocks[pull.target] = Block(kv=r if _is_sent(s, r) else None)
    s.history.use_after_free |= is_lost
    s.seen.write_after_giving_up |= pull.patience is None


# The sender loop


def receive_decode_ready(s: State, message: int) -> None:
    """It keeps no sender task. P has room for one pull of each transfer that awaits its ack."""
    request_queue.remove(s.messages, message)
    arrives = [pull.message == message and pull.stage is Stage.QUEUED for pull in s.pulls]
    awaits_ack = [s.pulls[r].stage is Stage.READY or _has_destination(s, r) for r in REQUESTS]
    if any(arrives[p] and awaits_ack[request_of(p)] for p in REJECTIONS):
        say(
            "P",
            "raises at a second pull of one transfer, and refuses the whole message",
            at=HANDLER.receive_decode_ready,
        )
        s.seen.duplicate_beside_another |= any(arrives[: len(REQUESTS)])
        for p in PULLS:
            if arrives[p]:
                _send_ack(s, p, Ack.ERROR)
        return
    for p in REJECTIONS:
        if arrives[p] and arrives[request_of(p)]:  # Of two releases, only the later gets an ack.
            s.pulls[request_of(p)].stage = Stage.ABSENT
            decode.receive_result(s, request_of(p), is_ok=True)
    for p in PULLS:
        if arrives[p] and s.pulls[p].stage is Stage.QUEUED:
            _receive_pull(s, p)


def _receive_pull(s: State, p: int) -> None:
    r = request_of(p)
    cover(f"the layerwise {'pull' if p == r else 'rejection'} arrives", prefill_phase(s, r))
    if s.sends[r].expired_ticks_left:
        say(
            "P",
            f"finds that the transfer of {NAMES[r]} has been retired",
            at=HANDLER.receive_decode_ready,
        )
        _send_ack(s, p, Ack.ERROR)
    else:
        say(
            "P",
            f"queues the {decode.kind_of(s, p)} of {PULL_NAMES[p]} for its next step",
            at=HANDLER.receive_decode_ready,
        )
        s.pulls[p].stage = Stage.READY


def _complete_after_sends(s: State, r: int) -> None:
    if s.layerwise[r].is_ack_scheduled and _is_sent(s, r) and not s.layerwise[r].has_error:
        _send_ack(s, r, Ack.OK)


def _send_ack(s: State, p: int, ack: Ack) -> None:
    say(
        "P",
        f"sends D an ack for {PULL_NAMES[p]}" + ", with an error" * (ack is Ack.ERROR),
        at=HANDLER._send_completion_ack,
        to="D worker",
    )
    signal(f"prefill {'confirms' if ack is Ack.OK else 'refuses'} {PULL_NAMES[p]}")
    s.seen.refusal |= ack is Ack.ERROR
    s.pulls[p].stage, s.pulls[p].ack = Stage.ABSENT, ack
    decode.clear_if_over(s, p)
