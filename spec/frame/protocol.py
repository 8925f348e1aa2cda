"""What a protocol tells the frame: its engines, and a few handlers. `s` is its whole state."""

from typing import Any

from spec.frame.sizes import BLOCKS, IDS, NAMES
from spec.vllm import engine_core
from spec.vllm.engine import Cluster, Engine, Role, Status
from spec.vllm.kv_cache_manager import num_blocks, owners

View = dict[str, str | int | bool | list[str]]

STATUSES = {
    Status.UNKNOWN: "",
    Status.WAITING: "waiting",
    Status.WAITING_FOR_REMOTE_KVS: "loading",
    Status.RUNNING: "running",
    Status.FINISHED: "finished",
}


def is_up(s: Cluster) -> bool:
    """Guards every action, since a crash ends the behaviour."""
    return not s.history.crashed


def awaits_peer(r: int, *engines: Engine) -> bool:
    """Whether an engine waits for the request's KV, or keeps its blocks for a transfer."""
    waits = Status.WAITING_FOR_REMOTE_KVS, Status.FINISHED
    return any(engine.requests[r].status in waits for engine in engines)


def doubled(view: View) -> View:
    """The view of engines in which each block of the model is two real ones."""

    seen = dict(view)
    for key, value in view.items():
        if key.endswith("blocks") and isinstance(value, int):
            seen[key] = 2 * value
        elif key.endswith(".owners") and isinstance(value, list):
            firsts = [each.replace("[1]", "[2]") for each in value]
            seconds = [each.replace("[1]", "[3]").replace("[0]", "[1]") for each in value]
            seen[key] = sorted(firsts + seconds)
    return seen


class Protocol:
    """A subclass overrides what it needs. "The peers" are all but the engines' busy loops."""

    roles: tuple[Role, ...]

    def __str__(self) -> str:
        return type(self).__name__

    # For spec/frame/properties.py

    def peers_are_idle(self, s: Any) -> bool:
        """Whether no transfer or message is under way that may yet clean something up."""
        return True

    def is_clean(self, s: Any) -> bool:
        """Whether the connectors and peers, at rest, have let go of every request."""
        raise NotImplementedError

    # Whether it keeps KV for later requests. A hand-off that is not loaded is a failure instead.
    keeps_kv = False

    def has_wasted_kv(self, s: Any) -> bool:
        """Whether a request has computed KV that was kept, or KV that had room is not kept."""
        raise NotImplementedError

    # For spec/frame/steps.py

    # Whether a step is left out unless the scheduler or Connector.has_news has something for it.
    skips_idle_steps = True

    def begin_step(self, s: Any, role: Role) -> None:
        engine_core.begin_step(s, role)

    def end_step(self, s: Any, role: Role) -> None:
        engine_core.end_step(s, role)

    def admits_other_traffic(self, s: Any, role: Role) -> bool:
        return True

    def clear_dead_state(self, s: Any) -> None:
        """Reset what nothing will read again, so that states that differ only in that are one."""

    # For spec/frame/clock.py

    def is_owed(self, s: Any, r: int) -> bool:
        """Whether the router has yet to send the request, or its rejection, to an engine."""
        return False

    def is_held_up(self, s: Any, r: int) -> bool:
        """Whether the network has something that the request waits for."""
        return False

    def queues_behind(self, s: Any, r: int, others: list[bool]) -> bool:
        """Whether the request waits in an engine where one of the others has a block."""
        return any(
            engine.requests[r].status is Status.WAITING
            and others[other]
            and engine.requests[other].block is not None
            for engine in [role.engine(s) for role in self.roles]
            for other in IDS
        )

    def lets_time_pass(self, s: Any, is_stall: bool) -> bool:
        return True

    def tick(self, s: Any) -> None:
        """Bring every deadline one tick nearer."""

    # For lockstep

    def view(self, s: Any) -> View:
        """What is compared with the real system after each step. The rig reads the same keys."""
        return {k: v for role in self.roles for k, v in self.engine_view(s, role).items()}

    def engine_view(self, s: Any, role: Role) -> View:
        engine = role.engine(s)
        free_blocks = BLOCKS - engine.pool.free_queue.count(None)
        view: View = {
            f"{role.rig}.in_step": engine.in_forward_pass,
            f"{role.rig}.free_blocks": 0 if engine.has_other_traffic else free_blocks,
            f"{role.rig}.owners": owners(role, engine),
        }
        for r in role.ids:
            view[f"{role.rig}.{NAMES[r]}"] = STATUSES[engine.requests[r].status]
            view[f"{role.rig}.{NAMES[r]}.blocks"] = num_blocks(engine.requests[r])
        return view
