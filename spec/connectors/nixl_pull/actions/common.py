"""What all actions share."""

from spec.connectors.nixl_pull.settings import ONE_READER, PARAMS_SERVE_ONCE, TRACKS_IDS
from spec.connectors.nixl_pull.state import Notifs, Recv, State
from spec.frame.router import Stage
from spec.frame.sizes import RETRIES, RETRY, prompt_of
from spec.vllm.switches import ABORT_HOLDS_LOAD


def is_up(s: State) -> bool:
    """A crash ends the behaviour."""
    return not s.history.crashed


def may_retry(s: State, r: int) -> bool:
    return bool(RETRIES) and not ONE_READER and r == prompt_of(RETRY) and not s.routes[r].retried


def forget(s: State) -> None:
    """Clear what nobody will look at again, so that states that differ only in that are one."""
    # It may copy r's own KV into the block that r has since been given.
    has_stray_read = not ABORT_HOLDS_LOAD and any(pull.local_block is not None for pull in s.pulls)
    for r, route in enumerate(s.routes):
        is_wanted = any(
            pull.do_remote_prefill or Recv.READ in pull.need_recv or pull.local_block is not None
            for reader, pull in enumerate(s.pulls)
            if prompt_of(reader) == r
        )
        is_over = route.stage is Stage.DROPPED or (
            route.stage is Stage.AT_DECODE and not may_retry(s, r) and not is_wanted
        )
        if PARAMS_SERVE_ONCE and not may_retry(s, r):
            s.remote_leases[r].served = 0
        if is_over:
            route.remote_block, s.remote_leases[r].deadline = None, 0
            for block in s.prefill.pool.blocks:
                if block.kv == r and not s.prefill.requests[r].is_live and not has_stray_read:
                    block.kv = None
        if TRACKS_IDS and not s.holds[r].is_tracked:
            s.unread[r] = Notifs()
            route.aborted_after_answer &= not is_over
    s.decode.pool.overwrite_free_blocks()
