"""What else happens to an engine: other clients, an operator, and its own end."""

from model import action, cover, drive, require, say
from spec.connectors.nixl_pull.actions.common import forget, is_up
from spec.connectors.nixl_pull.decode import D
from spec.connectors.nixl_pull.phases import phase_of
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.nixl_pull.settings import OTHER_TRAFFIC, PEERS_DIE, PREEMPTS, READS_SUCCEED
from spec.connectors.nixl_pull.state import (
    HANDLES,
    Handshake,
    Hold,
    Notifs,
    Peers,
    Pull,
    RemoteLease,
    State,
    Transfer,
)
from spec.frame.router import Stage
from spec.frame.sizes import IDS, REQUESTS
from spec.vllm import engine_core, scheduler
from spec.vllm.engine import Engine, Role, Status


@action(role=(P, D))
def other_traffic_arrives(s: State, role: Role) -> None:
    """It wakes an idle engine, reuses its free blocks, and gives it a step that may be long."""
    require(OTHER_TRAFFIC != "none" and is_up(s))
    require(OTHER_TRAFFIC == "any" or not role.engine(s).finished_req_ids)
    # Else the engines could take turns for ever, with no moment at which time can pass.
    require(not engine_core.has_news(s, D if role is P else P))
    engine_core.admit_other_traffic(s, role)
    engine_core.begin_step(s, role)
    forget(s)


@action(role=(P, D))
def operator_preempts(s: State, role: Role) -> None:
    """POST /reset_prefix_cache?reset_running_requests=true"""
    engine = role.engine(s)
    require(PREEMPTS and is_up(s) and not s.has_preempted and not engine.in_forward_pass)
    require(any(request.status is Status.RUNNING for request in engine.requests))
    for r in role.ids:
        if engine.requests[r].status is Status.RUNNING:
            cover("preemption", phase_of(s, r))
    drive(f"{role.rig}.preempt")
    s.has_preempted = True
    scheduler.preempt_running(s, role)
    forget(s)


@action
def prefill_disappears(s: State) -> None:
    require(not READS_SUCCEED)
    _disappear(s, P, Peers.P_IS_GONE)
    s.prefill = Engine()
    for r in REQUESTS:
        s.holds[r], s.in_flight[r] = Hold(), Notifs()
        if s.routes[r].stage is Stage.AT_PREFILL:
            s.routes[r].stage = Stage.DROPPED
    for pull in s.pulls:
        for handle in HANDLES:
            if pull.transfers[handle] in (Transfer.PROC, Transfer.HALF):
                pull.transfers[handle] = Transfer.DISCONNECTED
    forget(s)


@action
def decode_disappears(s: State) -> None:
    _disappear(s, D, Peers.D_IS_GONE)
    s.decode, s.handshake, s.heartbeat_is_due = Engine(), Handshake.NONE, True
    s.pulls = [Pull() for _ in IDS]
    s.remote_leases = [RemoteLease() for _ in REQUESTS]
    forget(s)


def _disappear(s: State, role: Role, peers: Peers) -> None:
    require(PEERS_DIE and is_up(s) and s.peers is Peers.BOTH_UP)
    for r in REQUESTS:
        if role is P:
            cover("P disappears", phase_of(s, r))
        else:
            cover("D disappears", phase_of(s, r))
    drive(f"{role.rig}.kill")
    say(role.name, "disappears")
    s.peers = peers
    s.history.record_fault()
