"""ReportedOnce and NoFailureWithoutFault, from the calls between scheduler and connector.

It watches the reports and not the scheduler's assertions, so softening those hides nothing.
"""

from collections.abc import Callable
from typing import Any

from gen.rig.journal import Journal
from gen.rig.model import Work
from gen.rig.monitors import is_pair


class ReportMonitor:
    def __init__(
        self, engine: str, journal: Journal, scheduler: Any, signal: Callable[[str, str], None]
    ) -> None:
        self._signal = signal
        self._engine, self._journal, self._scheduler = engine, journal, scheduler
        self.received: set[str] = set()
        self._offered: set[str] = set()  # an asynchronous load
        self._receiving: set[str] = set()
        self._sending: set[str] = set()
        self._after("get_num_new_matched_tokens", self._looked_up)
        self._after("update_state_after_alloc", self._allocated)
        self._after("request_finished", self._finished)
        self._after("request_finished_all_groups", self._finished)
        # Some connectors rewrite the sets in this hook, so they are judged after it.
        self._after("update_connector_output", self._reported)

    def observe_output(self, output: Any) -> None:
        if str(output.finish_reason) == "error":
            self._failed("scheduler", f"{output.request_id} ended in an error")
            self._signal("fails {}", output.request_id)
        elif str(output.finish_reason) in ("length", "stop"):
            self._signal("answers {}", output.request_id)

    def observe_first_forward(self, work: Work, params: dict[str, Any] | None) -> None:
        """Only the first: parameters are used once, so D recomputes a preempted request."""
        if work.start < len(work.prompt) - 1 and params and params.get("do_remote_prefill"):
            self._failed("scheduler", f"{work.request_id} is prefilled again, not loaded")

    def _after(self, hook: str, observe: Callable[..., None]) -> None:
        connector = self._scheduler.connector
        if real := getattr(connector, hook, None):

            def observed(*args: Any, **kwargs: Any) -> Any:
                result = real(*args, **kwargs)
                observe(result, *args, *kwargs.values())
                return result

            setattr(connector, hook, observed)

    def _looked_up(self, answer: tuple[int | None, bool], request: Any, *_: Any) -> None:
        is_async = is_pair(answer) and answer[1]
        (self._offered.add if is_async else self._offered.discard)(request.request_id)

    def _allocated(self, _: None, request: Any, blocks: Any, external_tokens: int) -> None:
        if external_tokens and request.request_id in self._offered:
            self._offered.remove(request.request_id)
            self._receiving.add(request.request_id)

    def _finished(self, answer: tuple[bool, Any], request: Any, *_: Any) -> None:
        if is_pair(answer) and answer[0]:
            self._sending.add(request.request_id)

    def _reported(self, _: None, output: Any) -> None:
        requests = self._scheduler.requests
        for request_id in getattr(output, "failed_recving", ()):  # Older releases have none.
            if request_id in requests and not requests[request_id].is_finished():
                self._failed("worker", f"the load of {request_id} was abandoned")
        self.received.update(output.finished_recving or ())
        freed = set()
        for kind, reported, awaited in (
            ("received", output.finished_recving, self._receiving),
            ("sent", output.finished_sending, self._sending),
        ):
            for request_id in sorted(reported or ()):
                self._signal(f"hears {{}} {kind}", request_id)
                if request_id not in awaited or request_id not in requests or request_id in freed:
                    detail = (
                        f"{request_id} is reported as {kind}, which the scheduler does not await"
                    )
                    self._journal.report("ReportedOnce", f"{self._engine} worker", detail)
                elif requests[request_id].is_finished():
                    freed.add(request_id)  # Either completion frees a finished request.
                awaited.discard(request_id)

    def _failed(self, half: str, detail: str) -> None:
        if not self._journal.has_fault:
            self._journal.report("NoFailureWithoutFault", f"{self._engine} {half}", detail)
