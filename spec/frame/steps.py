"""The actions of the engines' busy loops.

Among equally short traces the action that is declared first wins, so a protocol calls these
functions at the place among its own actions that it wants theirs to have.
"""

from typing import Any

from model import WEAK, action, require
from spec.frame.protocol import Protocol, is_up
from spec.frame.sizes import ASYNC, refuse
from spec.vllm import batch_queue, engine_core
from spec.vllm.engine import Role
from spec.vllm.switches import WORKER_PROCESSES


def declare_steps(protocol: Protocol, *, of: Role | None = None) -> None:
    """Declare every engine's steps. With `of`, only that one's, and their labels do not name it."""
    roles = [of] if of else protocol.roles
    each: dict[str, Any] = {} if of else {"role": roles}
    asynchronous = [role for role in roles if role.is_async]
    refuse(ASYNC != "none" and not asynchronous, f"ASYNC={ASYNC}: this protocol has no such engine")
    for role in asynchronous:
        refuse(role.max_tokens > 1, "ASYNC with MAX_TOKENS")
        refuse(
            not role.connector.queues_metadata,
            f"ASYNC={ASYNC}: this connector's worker half is modelled for one batch at a time",
        )

    @action(**each, fairness=WEAK)
    def step_begins(s: Any, role: Role = roles[0]) -> None:
        require(is_up(s))
        if role.is_async:
            require(batch_queue.has_news(s, role))
            batch_queue.schedule(s, role)
        else:
            require(_can_step(s, protocol, role))
            protocol.begin_step(s, role)
        protocol.clear_dead_state(s)

    if asynchronous:

        @action(role=asynchronous, fairness=WEAK)
        def worker_launches(s: Any, role: Role) -> None:
            require(is_up(s))
            batch_queue.launch(s, role)
            protocol.clear_dead_state(s)

    @action(**each, fairness=WEAK)
    def step_ends(s: Any, role: Role = roles[0]) -> None:
        require(is_up(s))
        if role.is_async:
            batch_queue.end_step(s, role)
        else:
            protocol.end_step(s, role)
        protocol.clear_dead_state(s)

    if WORKER_PROCESSES:
        _declare_worker_processes(protocol)


def _declare_worker_processes(protocol: Protocol) -> None:
    """Declare what engines do between steps, and in them, when each worker is a process."""

    @action(role=protocol.roles)
    def engine_takes_aborts(s: Any, role: Role) -> None:
        require(is_up(s) and role.engine(s).takes_input and any(role.engine(s).aborts_queue))
        engine_core.take_input(s, role)
        protocol.clear_dead_state(s)

    if polled := [role for role in protocol.roles if role.connector.supports_transfer_polling]:

        @action(role=polled)
        def worker_polls(s: Any, role: Role) -> None:
            require(is_up(s) and role.connector.has_news(s))
            engine_core.poll(s, role)
            protocol.clear_dead_state(s)


def _can_step(s: Any, protocol: Protocol, role: Role) -> bool:
    if protocol.skips_idle_steps:
        return engine_core.has_news(s, role)
    return not role.engine(s).in_forward_pass and engine_core.has_work(s, role)


def declare_other_traffic(protocol: Protocol, is_on: bool) -> None:
    """Declare requests that need no KV transfer."""
    refuse(is_on and ASYNC != "none", "ASYNC with OTHER_TRAFFIC")

    @action(role=protocol.roles)
    def other_traffic_arrives(s: Any, role: Role) -> None:
        """It wakes an idle engine, reuses its free blocks, and gives it a step that may be long."""
        require(is_on and is_up(s) and protocol.admits_other_traffic(s, role))
        # Else the engines could take turns for ever, with no moment at which time can pass.
        require(not any(engine_core.has_news(s, e) for e in protocol.roles if e is not role))
        engine_core.admit_other_traffic(s, role)
        protocol.begin_step(s, role)
        protocol.clear_dead_state(s)
