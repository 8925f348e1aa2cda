"""The properties. A trace's citation and the manual quote their docstrings."""

from collections.abc import Callable

from model import LeadsTo, invariant, leads_to, liveness, terminal
from spec.frame.protocol import Protocol
from spec.frame.sizes import IDS
from spec.vllm import batch_queue, scheduler
from spec.vllm.engine import Cluster, Role, Status


def RightKV(s: Cluster) -> bool:
    """A request attends only to its own, complete KV."""
    return not s.history.wrong_kv


def NoUseAfterFree(s: Cluster) -> bool:
    """No transfer or forward pass touches a block that its request has lost, unless the result is
    thrown away."""
    return not s.history.use_after_free


def ReportedOnce(s: Cluster) -> bool:
    """A completion reaches the scheduler once, while the scheduler awaits it."""
    return not s.history.unawaited_report


def NoCrash(s: Cluster) -> bool:
    """No scheduler assertion fires and no connector hook raises."""
    return not s.history.crashed


def CleanAtRest(s: Cluster, protocol: Protocol) -> bool:
    """When everything has ended, no connector, scheduler or aggregator names a request, and no
    transfer handle is held."""
    return s.history.crashed or not is_at_rest(s, protocol) or protocol.is_clean(s)


def NoFailureWithoutFault(s: Cluster) -> bool:
    """No request ends in an error or has its load abandoned, unless a fault could have hurt it."""
    return not s.history.failure_without_fault


def LoadedAgain(s: Cluster, protocol: Protocol) -> bool:
    """Without a fault, KV that a connector was given and still has room for is loaded again."""
    return s.history.crashed or s.history.fault or not protocol.has_wasted_kv(s)


def BlocksFreed(s: Cluster, role: Role, r: int) -> LeadsTo:
    """A finished request's blocks return to the pool."""
    holds_blocks = role.engine(s).requests[r].status is Status.FINISHED
    return leads_to(holds_blocks, not holds_blocks or s.history.crashed)


def FreedWithoutTimeout(s: Cluster, role: Role, r: int, protocol: Protocol) -> LeadsTo:
    """A finished request's blocks return even if the clock stops, unless a fault could have hurt
    it."""
    holds_blocks, is_over = BlocksFreed(s, role, r)
    is_excused = s.history.excused[r] or protocol.queues_behind(s, r, s.history.excused)
    return leads_to(holds_blocks, is_over or is_excused)


def RequestEnds(s: Cluster, role: Role, r: int) -> LeadsTo:
    """A live request finishes or fails."""
    is_live = role.engine(s).requests[r].is_live
    return leads_to(is_live, not is_live or s.history.crashed)


_OF_HISTORY = (RightKV, NoUseAfterFree, ReportedOnce, NoCrash, NoFailureWithoutFault)
PROPERTIES = (CleanAtRest, *_OF_HISTORY, LoadedAgain, BlocksFreed, FreedWithoutTimeout, RequestEnds)


def IsOver(s: Cluster, protocol: Protocol) -> bool:
    return s.history.crashed or is_at_rest(s, protocol)


def is_at_rest(s: Cluster, protocol: Protocol) -> bool:
    return protocol.peers_are_idle(s) and all(
        batch_queue.is_empty(engine)
        and not (engine.in_forward_pass or scheduler.has_requests(engine))
        for engine in [role.engine(s) for role in protocol.roles]
    )


def declare_properties(protocol: Protocol, *timeouts: Callable[..., None]) -> None:
    """`timeouts` are the actions in which time passes. FreedWithoutTimeout does without them."""
    invariant(protocol=[protocol])(CleanAtRest)
    for each in _OF_HISTORY:
        invariant(each)
    if protocol.keeps_kv:
        invariant(protocol=[protocol])(LoadedAgain)
    liveness(role=protocol.roles, r=IDS)(BlocksFreed)
    liveness(role=protocol.roles, r=IDS, protocol=[protocol], unfair=timeouts)(FreedWithoutTimeout)
    liveness(role=protocol.roles, r=IDS)(RequestEnds)
    terminal(protocol=[protocol])(IsOver)
