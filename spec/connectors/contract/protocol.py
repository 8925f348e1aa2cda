"""The contract's handlers for the frame."""

from spec.connectors.contract.connector import ROLES
from spec.connectors.contract.state import Copy, Hold, State, Task
from spec.frame.protocol import Protocol
from spec.vllm import engine_core, forward_pass
from spec.vllm.engine import Role


class Contract(Protocol):
    roles = ROLES
    skips_idle_steps = False

    def peers_are_idle(self, s: State) -> bool:
        return not any(task.load is Copy.UNDER_WAY or task.source is not None for task in s.tasks)

    def is_clean(self, s: State) -> bool:
        """A load that has ended is exempt: the next step drops it."""
        return (
            all(task == Task(load=task.load) for task in s.tasks)
            and all(hold is Hold.NONE for hold in s.holds)
            and not any(entry.locks for entry in s.entries)
        )

    def begin_step(self, s: State, role: Role) -> None:
        engine_core.begin_step(s, role)
        forward_pass.write_output_blocks(role.engine(s))


PROTOCOL = Contract()
