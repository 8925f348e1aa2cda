"""The handlers of vllm-ascend's Mooncake connector for the frame."""

from model import require
from spec.connectors.ascend_mooncake.decode import D, in_hand, is_reading
from spec.connectors.ascend_mooncake.prefill import P
from spec.connectors.ascend_mooncake.settings import (
    DONE_BEATS_THE_TIMEOUT,
    JOB_NAMES,
    READS_BEAT_THE_TIMEOUT,
)
from spec.connectors.ascend_mooncake.state import Hold, Pull, State
from spec.frame import router
from spec.frame.protocol import Protocol, View
from spec.frame.router import Stage
from spec.frame.sizes import REQUESTS
from spec.vllm.engine import Status


class AscendMooncake(Protocol):
    roles = (P, D)

    def peers_are_idle(self, s: State) -> bool:
        return s.receiver.jobs[0] is None and not any(router.owes(s, r) for r in REQUESTS)

    def is_clean(self, s: State) -> bool:
        """A hold, and an id in finished_requests, are exempt: later steps drain them."""
        return (
            not s.decode.keeps_stale_report
            and all(h == Hold() or h.finished or h.ticks_left is not None for h in s.holds)
            and all(pull == Pull(finished=pull.finished, failed=pull.failed) for pull in s.pulls)
        )

    def is_owed(self, s: State, r: int) -> bool:
        return router.owes(s, r)

    def is_held_up(self, s: State, r: int) -> bool:
        """Every job waits for the "done" in hand. Nothing bounds how long a read takes."""
        return s.receiver.is_sending_done and any(
            job in (r, r + len(REQUESTS)) for job in s.receiver.jobs
        )

    def tick(self, s: State) -> None:
        for r, hold in enumerate(s.holds):
            if hold.ticks_left == 1:
                require(not (READS_BEAT_THE_TIMEOUT and _will_be_read(s, r)))
                require(not (DONE_BEATS_THE_TIMEOUT and s.receiver.is_sending_done_for(r)))
            if hold.ticks_left:
                hold.ticks_left -= 1

    def view(self, s: State) -> View:
        seen = super().view(s)
        if s.receiver.is_sending_done or is_reading(s):
            seen["network.read" if is_reading(s) else "network.done"] = JOB_NAMES[in_hand(s)]
        return seen


PROTOCOL = AscendMooncake()


def _will_be_read(s: State, r: int) -> bool:
    return (
        s.routes[r].stage is Stage.HAS_PARAMS
        or s.decode.requests[r].status is Status.WAITING
        or s.pulls[r].local_block is not None
    )
