"""Facts that make ReportedOnce inductive. They are proved along with it, never assumed."""

from model import lemma
from spec.engine import Report, Request, Role, Status
from spec.nixl_pull.actions.common import may_retry
from spec.nixl_pull.decode import D
from spec.nixl_pull.prefill import P
from spec.nixl_pull.state import Hold, Peers, Pull, Recv, State, Transfer
from spec.router import Stage
from spec.sizes import IDS, REQUESTS, RETRY, prompt_of


def implies(premise: bool, conclusion: bool) -> bool:
    return not premise or conclusion


@lemma
def OtherMechanismsAreOff(s: State) -> bool:
    return s.peers is Peers.BOTH_UP and not (s.is_disconnected or s.b_took_over)


@lemma(role=(P, D), r=IDS)
def QueueHoldsTheWaiting(s: State, role: Role, r: int) -> bool:
    engine = role.engine(s)
    is_compact = r == 0 or implies(engine.waiting[r] is not None, engine.waiting[r - 1] is not None)
    return is_compact and engine.waiting.count(r) == (engine.requests[r].status is Status.WAITING)


@lemma(role=(P, D), r=IDS)
def RequestsMatchTheirStatus(s: State, role: Role, r: int) -> bool:
    request = role.engine(s).requests[r]
    if r not in role.ids or request.status is Status.UNKNOWN:
        return request == Request()
    if request.status is Status.WAITING:
        return request == Request(status=Status.WAITING)
    return request.block is not None and implies(
        request.finished_recving, request.status is Status.WAITING_FOR_REMOTE_KVS
    )


@lemma(role=(P, D), r=IDS)
def OutputBelongsToAForwardPass(s: State, role: Role, r: int) -> bool:
    engine = role.engine(s)
    may_report = r in role.ids and (engine.in_forward_pass or s.history.crashed)
    return may_report or engine.output[r] == Report()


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
    pull, request, report = s.pulls[r], s.decode.requests[r], s.decode.output[r]
    route = s.routes[prompt_of(r)]
    is_sent = route.retried if r == RETRY else route.stage is Stage.AT_DECODE
    is_queued, is_posted = pull.ready is Recv.READ, pull.transfers[0] is not Transfer.NONE
    is_parked = request.status in (Status.WAITING_FOR_REMOTE_KVS, Status.FINISHED)
    return (
        not (report.finished_sending or request.awaits_sending or Recv.READ in pull.need_recv)
        and implies(not is_sent, pull == Pull() and request.status is Status.UNKNOWN)
        and pull.do_remote_prefill == (request.status is Status.WAITING)
        and implies(Recv.RELEASE in (*pull.need_recv, pull.ready), request.status is Status.UNKNOWN)
        and is_queued + is_posted + report.finished_recving == request.awaits_recving
        and (is_queued or is_posted) == (pull.local_block is not None)
        and implies(report.failed_recving, report.finished_recving)
        and implies(request.awaits_recving, is_parked and not request.finished_recving)
        and implies(is_parked, request.awaits_recving or request.finished_recving)
    )


@lemma(r=IDS)
def ParamsOutliveTheirReaders(s: State, r: int) -> bool:
    pull, route = s.pulls[r], s.routes[prompt_of(r)]
    may_come = route.stage is Stage.HAS_PARAMS or (
        r == RETRY and route.stage is Stage.AT_DECODE and may_retry(s, prompt_of(r))
    )
    is_needed = may_come or pull.do_remote_prefill or pull.local_block is not None
    return implies(is_needed, route.remote_block is not None)
