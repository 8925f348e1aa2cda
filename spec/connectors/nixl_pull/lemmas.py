"""Facts that help a proof. They are proved along with it, never assumed.

The first seven make ReportedOnce inductive by themselves. The others are about ids and ticks, which
inference is slow at. A scenario in which some part of one is false does without that part.
"""

from model import lemma
from spec.connectors.nixl_pull.decode import D, p_is_gone
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.nixl_pull.protocol import may_retry
from spec.connectors.nixl_pull.settings import HEARTBEATS, P_RANKS
from spec.connectors.nixl_pull.state import (
    HANDLES,
    LEASE,
    LEASE_EXTENSION,
    LEASE_SAFETY_MARGIN,
    Handshake,
    Hold,
    Peers,
    Pull,
    Recv,
    State,
    Transfer,
    handles_of,
)
from spec.connectors.nixl_pull.windows import SecondReader, will_read
from spec.connectors.nixl_pull.world import (
    NOTIFS_GET_LOST,
    ONE_READER,
    PROMPT_PREFILL_STEPS,
    TIMELY_HEARTBEATS,
)
from spec.frame.children import HAS_CHILDREN
from spec.frame.pair import D_BLOCKS
from spec.frame.router import Stage
from spec.frame.sizes import BLOCKS, IDS, MAX_TOKENS, REQUESTS, RETRY, prompt_of
from spec.vllm import scheduler
from spec.vllm.engine import Progress, Report, Request, Role, Status
from spec.vllm.lemmas import (
    blocks_have_one_place,
    has_computed,
    has_own_kv,
    implies,
    queue_holds_the_admitted,
    queue_holds_the_waiting,
    work_harms_nobody,
)


@lemma
def OtherMechanismsAreOff(s: State) -> bool:
    return s.peers is Peers.BOTH_UP and not (s.is_disconnected or s.b_took_over)


@lemma(role=(P, D))
def QueuesHoldTheirRequests(s: State, role: Role) -> bool:
    engine = role.engine(s)
    return queue_holds_the_waiting(engine) and (MAX_TOKENS == 1 or queue_holds_the_admitted(engine))


@lemma(role=(P, D), r=IDS)
def RequestsMatchTheirStatus(s: State, role: Role, r: int) -> bool:
    request = role.engine(s).requests[r]
    if r not in role.ids or request.status is Status.UNKNOWN:
        return request == Request()
    if request.status is Status.WAITING:
        return request == Request(
            status=Status.WAITING,
            num_output_tokens=request.num_output_tokens,
            has_failed_kv_load=request.has_failed_kv_load,
        )
    return request.block is not None and implies(
        request.finished_recving, request.status is Status.WAITING_FOR_REMOTE_KVS
    )


@lemma(role=(P, D), r=IDS)
def OutputBelongsToAForwardPass(s: State, role: Role, r: int) -> bool:
    engine = role.engine(s)
    may_hold = engine.in_forward_pass or role.has_worker_processes
    may_report = r in role.ids and (may_hold or s.history.crashed)
    return not engine.output[r].failed_sync_load and (may_report or engine.output[r] == Report())


@lemma(r=REQUESTS)
def PrefillReportsWhatIsPinned(s: State, r: int) -> bool:
    hold, request, report = s.holds[r], s.prefill.requests[r], s.prefill.output[r]
    stage, changes, worker = s.routes[r].stage, hold.changes[0], hold.ranks[0]
    is_answered = stage in (Stage.HAS_PARAMS, Stage.AT_DECODE)
    return (
        not (changes.in_batch or report.finished_recving or report.failed_recving)
        and request.status is not Status.WAITING_FOR_REMOTE_KVS
        and implies(stage is Stage.UNSENT, request.status is Status.UNKNOWN)
        and implies(stage is Stage.UNSENT or request.status is Status.WAITING, hold == Hold())
        and implies(is_answered, not request.is_live)
        and implies(
            changes.not_processed, request.status is Status.UNKNOWN and worker.lease is None
        )
        and request.awaits_sending == (request.status is Status.FINISHED)
        and implies(
            worker.to_process and (is_answered or changes.need_send), request.awaits_sending
        )
        and implies(worker.lease is not None, worker.to_process and request.awaits_sending)
        and implies(report.finished_sending, request.awaits_sending and not worker.to_process)
        and implies(changes.need_send, not request.is_live)
    )


@lemma(r=REQUESTS)
def OnlyAHandOffIsReleased(s: State, r: int) -> bool:
    is_released = any(s.in_flight[r].releases) or any(s.unread[r].releases)
    return implies(is_released or s.routes[r].retried, s.routes[r].stage is Stage.AT_DECODE)


@lemma(r=IDS)
def DecodeReportsWhatIsLoading(s: State, r: int) -> bool:
    pull, request = s.pulls[r], s.decode.requests[r]
    route = s.routes[prompt_of(r)]
    is_sent = route.retried if r == RETRY else route.stage is Stage.AT_DECODE
    is_queued, is_deferred = pull.ready is Recv.READ, scheduler.is_deferred(s.decode, r)
    is_posted = any(each is not Transfer.NONE for each in pull.transfers)
    on_the_way = pull.need_recv.count(Recv.READ) + sum(e.finished_recving for e in _reports(s, r))
    is_parked = request.status in (Status.WAITING_FOR_REMOTE_KVS, Status.FINISHED)
    return (
        not (request.awaits_sending or any(each.finished_sending for each in _reports(s, r)))
        and (D.is_async or Recv.READ not in pull.need_recv)
        and implies(not is_sent, pull == Pull() and request.status is Status.UNKNOWN)
        and pull.do_remote_prefill == (request.status is Status.WAITING or is_deferred)
        and not (pull.do_remote_prefill and request.has_failed_kv_load)
        and implies(Recv.RELEASE in (*pull.need_recv, pull.ready), request.status is Status.UNKNOWN)
        and is_queued + is_posted + on_the_way == request.awaits_recving
        and (is_queued or is_posted) == (pull.local_block is not None)
        and all(implies(each.failed_recving, each.finished_recving) for each in _reports(s, r))
        and implies(request.awaits_recving, is_parked and not request.finished_recving)
        and implies(is_parked, request.awaits_recving or request.finished_recving or is_deferred)
    )


@lemma(r=IDS)
def ParamsOutliveTheirReaders(s: State, r: int) -> bool:
    pull, route = s.pulls[r], s.routes[prompt_of(r)]
    may_come = route.stage is Stage.HAS_PARAMS or (
        r == RETRY and route.stage is Stage.AT_DECODE and may_retry(s, prompt_of(r))
    )
    is_needed = may_come or pull.do_remote_prefill or pull.local_block is not None
    return implies(is_needed, route.remote_block is not None)


# These serve the properties that need the assumptions.
_IS_ASSUMED = PROMPT_PREFILL_STEPS and TIMELY_HEARTBEATS and ONE_READER and not HAS_CHILDREN
_HAND_OFFS, _READERS = (REQUESTS, IDS) if _IS_ASSUMED else ((), ())


@lemma(role=(P, D) if _IS_ASSUMED else ())
def BlocksHaveOnePlace(s: State, role: Role) -> bool:
    is_gone = p_is_gone(s) if role is P else s.peers is Peers.D_IS_GONE
    size = BLOCKS if role is P else D_BLOCKS
    return is_gone or blocks_have_one_place(role.engine(s), size)


@lemma(r=_HAND_OFFS)
def PrefillsBlocksHoldTheirOwnKV(s: State, r: int) -> bool:
    on_p, source = s.prefill.requests[r], s.routes[r].remote_block
    is_offered = on_p.awaits_sending and source is not None
    return (
        implies(is_offered, source == on_p.block)
        and implies(is_offered, has_own_kv(s.prefill, r))
        and implies(has_computed(s.prefill, r), has_own_kv(s.prefill, r))
    )


@lemma(r=_READERS)
def DecodesBlocksHoldTheirOwnKV(s: State, r: int) -> bool:
    """A rejection or a retry may release the blocks that an aborted request still reads."""
    on_d, pull = s.decode.requests[r], s.pulls[r]
    is_trusted = on_d.is_live and s.remote_leases[prompt_of(r)].deadline > 0
    is_received = any(each.finished_recving for each in _reports(s, r)) and not (
        on_d.failed_recving or any(each.failed_recving for each in _reports(s, r))
    )
    has_landed = all(each is Transfer.DONE for each in pull.transfers)
    return (
        implies(pull.local_block is not None, pull.local_block == on_d.block)
        and implies(has_landed and is_trusted, has_own_kv(s.decode, r))
        and implies(is_received and on_d.is_live, has_own_kv(s.decode, r))
        and implies(on_d.finished_recving and not on_d.failed_recving, has_own_kv(s.decode, r))
        and implies(has_computed(s.decode, r), has_own_kv(s.decode, r))
    )


@lemma(role=[role for role in (P, D) if role.is_async], r=_HAND_OFFS)
def WorkHarmsNobody(s: State, role: Role, r: int) -> bool:
    return work_harms_nobody(role.engine(s), r, role.defers_frees)


@lemma(r=_HAND_OFFS)
def NoReleaseOvertakesARead(s: State, r: int) -> bool:
    """After a retry one may be in flight, and ONE_READER then holds it back."""
    return not SecondReader(s) and all(
        implies(
            (s.in_flight[r].releases[handle] or s.unread[r].releases[handle])
            and not s.routes[r].retried,
            not will_read(s, r, handle),
        )
        for handle in HANDLES
    )


@lemma(r=_HAND_OFFS, rank=range(P_RANKS))
def LeaseOutlastsTheDeadline(s: State, r: int, rank: int) -> bool:
    """While D may trust a read, P's lease is as long, or the heartbeat that makes it so is due."""
    hold, deadline = s.holds[r], s.remote_leases[r].deadline
    is_unread = s.routes[r].stage is Stage.HAS_PARAMS or any(
        will_read(s, reader, handle)
        for reader in IDS
        if prompt_of(reader) == r
        for handle in handles_of(rank, P_RANKS)
    )
    if not deadline or p_is_gone(s):
        return True
    lease = hold.ranks[rank].lease
    if lease is None:
        is_held = is_unread or hold.ranks[rank].to_process
        return not is_held or any(each.need_send for each in hold.changes)
    is_lost = NOTIFS_GET_LOST and s.remote_leases[r].lost_heartbeat
    is_renewed = s.in_flight[r].heartbeat or s.unread[r].heartbeat or is_lost
    return lease >= deadline or (is_renewed and lease > 0 and deadline <= LEASE_EXTENSION)


@lemma(r=_HAND_OFFS if HEARTBEATS else ())
def HeartbeatsLastUntilTheRead(s: State, r: int) -> bool:
    """Without it, inference relates each request's timers to every other's."""
    pull = s.pulls[r]
    is_unread = pull.do_remote_prefill or pull.local_block is not None
    return implies(s.decode.requests[r].is_live and is_unread, pull.heartbeats)


@lemma(r=_HAND_OFFS)
def OnlyAFaultRunsTheDeadlineDown(s: State, r: int) -> bool:
    """Each tick is a stall, or is followed by a heartbeat."""
    deadline, stalls = s.remote_leases[r].deadline, s.history.stalled_ticks[r]
    is_awaited = s.pulls[r].heartbeats and not any(each.finished_recving for each in _reports(s, r))
    is_unrenewed = s.routes[r].stage is Stage.HAS_PARAMS or (
        is_awaited and s.handshake is not Handshake.DONE
    )
    will_be_renewed = (
        (s.heartbeat_is_due or any(s.remote_leases[r].beats))
        and deadline > LEASE_SAFETY_MARGIN
        and implies(_may_wait_for_a_pass(s, r), deadline + stalls >= LEASE_EXTENSION)
    )
    return implies(
        is_unrenewed and not s.history.excused[r], deadline + stalls >= LEASE
    ) and implies(
        is_awaited and not s.history.excused[r], deadline >= LEASE_EXTENSION or will_be_renewed
    )


def _reports(s: State, r: int) -> list[Report]:
    return [s.decode.output[r], *(batch.output[r] for batch in s.decode.batch_queue)]


def _may_wait_for_a_pass(s: State, r: int) -> bool:
    """Whether time may pass before D's worker sends the next heartbeat."""
    if not D.is_async:
        return s.decode.in_forward_pass
    return any(
        (batch.progress is Progress.LAUNCHED and batch.has_tokens)
        or (batch.progress is Progress.SCHEDULED and not s.remote_leases[r].beats[0])
        for batch in s.decode.batch_queue
    )
