"""What has happened so far, as the properties need to know it. No component reads it."""

from typing import Annotated

from model import Range, Record

# The world has missed its deadline once it has held things up for half a lease in all.
PATIENCE = 3


class History(Record):
    stalled_ticks: Annotated[int, Range(0, PATIENCE - 1)] = 0
    fault: bool = False
    wrong_kv: bool = False
    use_after_free: bool = False
    unawaited_report: bool = False
    failure_without_fault: bool = False
    crashed: bool = False

    def record_fault(self) -> None:
        self.fault = True
        self.stalled_ticks = 0

    def record_stall(self) -> None:
        if self.fault or self.stalled_ticks == PATIENCE - 1:
            self.record_fault()
        else:
            self.stalled_ticks += 1

    def record_failure(self) -> None:
        self.failure_without_fault |= not self.fault
