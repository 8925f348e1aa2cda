"""What has happened so far, as the properties need to know it. No component reads it."""

from typing import Annotated

from model import Range, Record, Size
from spec.frame.sizes import IDS

# The world has missed a request's deadline once it has held it up for half a lease in all.
PATIENCE = 3


class History(Record):
    stalled_ticks: Annotated[list[Annotated[int, Range(0, PATIENCE - 1)]], Size(len(IDS))]
    excused: Annotated[list[bool], Size(len(IDS))]  # A fault could have hurt the request.
    fault: bool = False
    wrong_kv: bool = False
    use_after_free: bool = False
    unawaited_report: bool = False
    failure_without_fault: bool = False
    crashed: bool = False

    def record_fault(self, r: int, could_hurt: bool = True) -> None:
        """Call this for each request that the fault may concern."""
        self.fault = True
        if could_hurt:
            self.excused[r], self.stalled_ticks[r] = True, 0

    def record_stall(self, r: int) -> None:
        if self.excused[r] or self.stalled_ticks[r] == PATIENCE - 1:
            self.record_fault(r)
        else:
            self.stalled_ticks[r] += 1

    def record_failure(self, r: int) -> None:
        self.failure_without_fault |= not self.excused[r]
