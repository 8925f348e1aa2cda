"""ReportedOnce among MultiConnector's children: a request is sent once all that hold it say so."""

import functools
from collections import defaultdict
from typing import Any

from gen.rig.engine import Engine
from gen.rig.monitors.calls import watch


class HoldMonitor:
    """For one rank. A save that reads freed blocks shows only if they are reused in time."""

    def __init__(self, engine: Engine, scheduler_half: Any, worker_half: Any) -> None:
        self._engine = engine
        self._holders: dict[str, set[int]] = defaultdict(set)  # the children that owe a report
        self._finished: set[str] = set()  # as far as the worker has heard
        for index, child in enumerate(scheduler_half._connectors):
            for hook in ("request_finished", "request_finished_all_groups"):
                watch(child, hook, after=functools.partial(self._child_finished, index))
        for index, child in enumerate(worker_half._connectors):
            watch(child, "get_transfer_results", after=functools.partial(self._child_sent, index))
        watch(worker_half, "get_transfer_results", after=self._judge)

    def _child_finished(self, index: int, answer: Any, request: Any, *_: Any) -> None:
        if answer[0]:
            self._holders[request.request_id].add(index)

    def _child_sent(self, index: int, results: Any, *_: Any) -> None:
        for request_id in results.finished_sending:
            self._holders[request_id].discard(index)

    def _judge(self, results: Any, finished: set[str]) -> None:
        self._finished |= finished
        for request_id in results.finished_sending:
            if holders := self._holders.pop(request_id, None):
                detail = f"{request_id} is reported as sent while child {min(holders)} holds it"
                if request_id not in self._finished:
                    detail += ", before the worker has heard of its finish"
                self._engine.journal.report("ReportedOnce", f"{self._engine.name} worker", detail)
