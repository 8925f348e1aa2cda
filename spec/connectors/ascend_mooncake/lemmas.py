"""What a proof needs to know of counts and ids. They are proved too, never assumed."""

from model import lemma
from spec.connectors.ascend_mooncake.state import State
from spec.frame.pair import D_BLOCKS
from spec.frame.sizes import BLOCKS, REQUESTS
from spec.vllm.engine import Status
from spec.vllm.lemmas import (
    blocks_have_one_place,
    has_own_kv,
    implies,
    is_compact,
    queue_holds_the_waiting,
)


@lemma
def EnginesAreInOrder(s: State) -> bool:
    return (
        queue_holds_the_waiting(s.prefill)
        and queue_holds_the_waiting(s.decode)
        and blocks_have_one_place(s.prefill, BLOCKS)
        and blocks_have_one_place(s.decode, D_BLOCKS)
    )


@lemma(r=REQUESTS)
def BlocksHoldTheirOwnKV(s: State, r: int) -> bool:
    on_p, on_d = s.prefill.requests[r], s.decode.requests[r]
    source, target = s.routes[r].remote_block, s.pulls[r].local_block
    is_offered = on_p.awaits_sending and source is not None
    has_failed = s.pulls[r].failed or s.decode.output[r].failed_recving
    has_landed = on_d.block is not None and target is None and not has_failed
    return (
        implies(is_offered, source == on_p.block)
        and implies(is_offered or on_p.status is Status.RUNNING, has_own_kv(s.prefill, r))
        and implies(target is not None, target == on_d.block)
        and implies(has_landed, has_own_kv(s.decode, r))
    )


@lemma(r=REQUESTS)
def JobsAreTheReads(s: State, r: int) -> bool:
    pull = s.pulls[r]
    is_job = (pull.local_block is not None) + (pull.is_empty or s.receiver.is_sending_done_for(r))
    return is_compact(s.receiver.jobs) and s.receiver.jobs.count(r) == is_job
