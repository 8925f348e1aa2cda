"""ReportedOnce and NoFailureWithoutFault, from the calls between scheduler and connector.

It watches the reports and not the scheduler's assertions, so softening those hides nothing.
"""

from collections.abc import Callable, Mapping
from typing import Any

from gen.rig.journal import Journal
from gen.rig.model import Work
from gen.rig.monitors.calls import Ledger, watch


class ReportMonitor:
    def __init__(
        self,
        engine: str,
        journal: Journal,
        scheduler: Any,
        names: Mapping[str, str],
        signal: Callable[[str, str], None],
    ) -> None:
        self._names, self._signal = names, signal
        self._engine, self._journal, self._scheduler = engine, journal, scheduler
        self.calls = Ledger(scheduler.connector, self._judge_reports).calls
        watch(scheduler.connector, "get_num_new_matched_tokens", after=self._judge_hit)

    def observe_output(self, output: Any) -> None:
        if str(output.finish_reason) == "error":
            self._failed("scheduler", output.request_id, "{} ended in an error")
            self._signal("fails {}", output.request_id)
        elif str(output.finish_reason) in ("length", "stop"):
            self._signal("answers {}", output.request_id)

    def observe_first_forward(self, work: Work, params: dict[str, Any] | None) -> None:
        """Check that the prompt was loaded. Later passes may recompute it, after a preemption."""
        self.calls[work.request_id].computed_from = work.start
        # P may have answered that there is nothing to load, and that is a failure too.
        is_from_p = params and "do_remote_prefill" in params and not params.get("do_remote_decode")
        least = len(work.prompt) - 1
        if getattr(
            self._scheduler, "has_mamba_layers", False
        ):  # P may stop at its last checkpoint.
            least = max(1, least - self._scheduler.block_size)
        if hasattr(self._scheduler.connector, "_connectors") and self.calls[work.request_id].loads:
            least = min(least, 1)  # MultiConnector takes the first child's hit, however short.
        if work.start < least and is_from_p:
            self._failed("scheduler", work.request_id, "{} is prefilled again, not loaded")

    def _judge_hit(self, answer: Any, request: Any, computed: int, *_: Any) -> None:
        """The scheduler asserts both, without saying what the connector did."""
        match answer:
            case [int(tokens), is_async] if tokens > 0:
                if computed + tokens > request.num_tokens - (not is_async):
                    detail = (
                        f"the lookup of {request.request_id} offers {tokens} tokens beyond the "
                        f"{computed} that the prefix cache has, which leaves none of its "
                        f"{request.num_tokens} to compute"
                    )
                    self._journal.report("NoCrash", f"{self._engine} scheduler", detail)

    def _judge_reports(self, output: Any) -> None:
        requests = self._scheduler.requests
        for request_id in getattr(output, "failed_recving", ()):  # Older releases have none.
            if request_id in requests and not requests[request_id].is_finished():
                self._failed("worker", request_id, "the load of {} was abandoned")
        for request_id in self._recomputed_loads(output):
            self._failed("worker", request_id, "the load of {} was abandoned")
        freed = set()
        reports = {"received": output.finished_recving, "sent": output.finished_sending}
        for kind, reported in reports.items():
            for request_id in sorted(reported or ()):
                self._signal(f"hears {{}} {kind}", request_id)
                is_awaited = kind in self.calls[request_id].awaited and request_id in requests
                if not is_awaited or request_id in freed:
                    detail = (
                        f"{request_id} is reported as {kind}, which the scheduler does not await"
                    )
                    self._journal.report("ReportedOnce", f"{self._engine} worker", detail)
                elif requests[request_id].is_finished():
                    freed.add(request_id)  # Either completion frees a finished request.

    def _recomputed_loads(self, output: Any) -> list[str]:
        """Those that failed by block id. A request that fails for it has ended by now."""
        invalid, scheduler = getattr(output, "invalid_block_ids", None) or set(), self._scheduler
        return [
            each
            for each in sorted((invalid and output.finished_recving) or ())
            if each in scheduler.requests and not scheduler.requests[each].is_finished()
            if any(invalid.intersection(g) for g in scheduler.kv_cache_manager.get_block_ids(each))
        ]

    def _failed(self, half: str, request_id: str, template: str) -> None:
        if self._names.get(request_id) not in self._journal.excused:
            detail = template.format(request_id)
            self._journal.report("NoFailureWithoutFault", f"{self._engine} {half}", detail)
