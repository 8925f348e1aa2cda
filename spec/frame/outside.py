"""What lockstep can see of an engine. gen/rig/ reads the same from the real one."""

from spec.frame.sizes import BLOCKS, NAMES
from spec.vllm.engine import Cluster, Role, Status
from spec.vllm.kv_cache_manager import num_blocks

View = dict[str, str | int | bool | list[str]]

_STATUSES = {
    Status.UNKNOWN: "",
    Status.WAITING: "waiting",
    Status.WAITING_FOR_REMOTE_KVS: "loading",
    Status.RUNNING: "running",
    Status.FINISHED: "finished",
}


def engine_view(s: Cluster, role: Role) -> View:
    engine = role.engine(s)
    is_full = engine.has_other_traffic
    view: View = {
        f"{role.rig}.in_step": engine.in_forward_pass,
        f"{role.rig}.free_blocks": 0 if is_full else BLOCKS - engine.pool.free_queue.count(None),
    }
    for r in role.ids:
        view[f"{role.rig}.{NAMES[r]}"] = _STATUSES[engine.requests[r].status]
        view[f"{role.rig}.{NAMES[r]}.blocks"] = num_blocks(engine.requests[r])
    return view
