"""The two busy loops and their writer threads. A turn that would change nothing is left out."""

from model import WEAK, action, drive, require
from spec.connectors.nixl_push import writer
from spec.connectors.nixl_push.actions.common import forget, is_up
from spec.connectors.nixl_push.decode import D
from spec.connectors.nixl_push.prefill import P
from spec.connectors.nixl_push.settings import OTHER_TRAFFIC, POSTS_SUCCEED
from spec.connectors.nixl_push.state import State
from spec.vllm import engine_core
from spec.vllm.engine import Role


@action(role=(P, D), fairness=WEAK)
def step_begins(s: State, role: Role) -> None:
    require(is_up(s) and engine_core.has_news(s, role))
    engine_core.begin_step(s, role)
    forget(s)


@action(role=(P, D), fairness=WEAK)
def step_ends(s: State, role: Role) -> None:
    require(is_up(s))
    engine_core.end_step(s, role)
    forget(s)


@action(fairness=WEAK)
def prefill_writer_runs(s: State) -> None:
    require(is_up(s) and writer.has_work_on_prefill(s))
    drive("network.run_writer", P.rig)
    writer.run_on_prefill(s)
    forget(s)


@action(fairness=WEAK)
def decode_writer_runs(s: State) -> None:
    require(is_up(s) and writer.has_work_on_decode(s))
    drive("network.run_writer", D.rig)
    writer.run_on_decode(s)


@action
def post_fails(s: State) -> None:
    """A pass of P's writer in which nixl raises as a write is posted."""
    require(not POSTS_SUCCEED and is_up(s) and writer.has_work_on_prefill(s))
    drive("network.fail_next_post")
    drive("network.run_writer", P.rig)
    s.refuses_post = True
    s.history.record_fault()
    writer.run_on_prefill(s)
    require(not s.refuses_post)
    forget(s)


@action(role=(P, D))
def other_traffic_arrives(s: State, role: Role) -> None:
    """It wakes an idle engine, reuses its free blocks, and gives it a step that may be long."""
    require(OTHER_TRAFFIC and is_up(s) and not role.engine(s).finished_req_ids)
    # Else the threads could take turns for ever, with no moment at which time can pass.
    require(not (engine_core.has_news(s, D if role is P else P) or writer.has_work(s)))
    engine_core.admit_other_traffic(s, role)
    engine_core.begin_step(s, role)
    forget(s)
