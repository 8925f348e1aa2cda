"""ReportedOnce and NoFailureWithoutFault, from the events of a scheduler.

It watches the reports and not the scheduler's assertions, so softening those hides nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from gen.events.hooks import Event
from gen.rig.journal import Journal
from gen.rig.monitors.calls import Ledger

if TYPE_CHECKING:
    from gen.rig.model import Work

Report = Callable[[str, str, str, str], None]  # the property, the half, the request's id, and why


def to_journal(engine: str, journal: Journal, names: Mapping[str, str]) -> Report:
    """`names` is by request id. A request that a fault could have hurt may fail."""

    def report(prop: str, half: str, request_id: str, detail: str) -> None:
        if prop != "NoFailureWithoutFault" or names.get(request_id) not in journal.excused:
            journal.report(prop, f"{engine} {half}", detail)

    return report


class ReportMonitor:
    """Give `observe` each event, and the other two `observe_` methods what only a stack can see.

    With nothing but the events, give them to `replay` instead.
    """

    def __init__(
        self, report: Report, signal: Callable[[str, str], None] = lambda *_: None
    ) -> None:
        self._report, self._signal = report, signal
        self._ledger = Ledger()
        self.calls = self._ledger.calls
        self._engine: Event = {}
        self._added: dict[str, Event] = {}  # until their first forward pass

    def observe(self, event: Event) -> None:
        kind = event["event"]
        if kind == "report":
            self._judge_reports(event)
        elif kind == "lookup":
            self._judge_hit(event)
        elif kind == "start" and event["half"] == "scheduler":
            self._engine = event
        if handler := self._ledger.handlers.get(kind):
            handler(event)

    def replay(self, event: Event) -> None:
        self.observe(event)
        kind = event["event"]
        if kind == "add":
            self._added[event["request"]] = event
        elif kind == "run" and (added := self._added.pop(event["request"], None)):
            self._began(event["request"], event["computed"], added["length"], added["params"])
        elif kind == "finish":
            self._added.pop(event["request"], None)
            self._ended(event["request"], event["reason"])

    def forget(self, request_id: str) -> None:
        self.calls.pop(request_id, None)
        self._added.pop(request_id, None)

    def observe_output(self, output: Any) -> None:
        self._ended(output.request_id, str(output.finish_reason))

    def observe_first_forward(self, work: Work, params: dict[str, Any] | None) -> None:
        self._began(work.request_id, work.start, len(work.prompt), params)

    def _ended(self, request_id: str, reason: str) -> None:
        if reason == "error":
            self._failed("scheduler", request_id, "{} ended in an error")
            self._signal("fails {}", request_id)
        elif reason in ("length", "stop", "length_capped", "stopped"):
            self._signal("answers {}", request_id)

    def _began(
        self, request_id: str, start: int, length: int, params: dict[str, Any] | None
    ) -> None:
        """Check that the prompt was loaded. Later passes may recompute it, after a preemption."""
        calls = self.calls[request_id]
        calls.computed_from = start
        # P may have answered that there is nothing to load, and that is a failure too.
        is_from_p = params and "do_remote_prefill" in params and not params.get("do_remote_decode")
        least = length - max(1, self._engine["reprefillable"])  # D redoes a drafter's lookahead.
        if self._engine["has_mamba"]:  # P may stop at its last checkpoint.
            least = max(1, least - self._engine["block_size"])
        if self._engine["children"] and calls.loads:
            least = min(least, 1)  # MultiConnector takes the first child's hit, however short.
        if start < least and is_from_p:
            detail = "{} is prefilled again, not loaded"
            if calls.local_hit >= least and not calls.loads:
                detail += f", though its lookup was told of a local hit of {calls.local_hit} tokens"
            self._failed("scheduler", request_id, detail)

    def _judge_hit(self, event: Event) -> None:
        """The scheduler asserts both, without saying what the connector did."""
        tokens, computed, length = event["hit"] or 0, event["computed"], event["length"]
        if tokens > 0 and computed + tokens > length - (not event["is_async"]):
            detail = (
                f"the lookup of {event['request']} offers {tokens} tokens beyond the {computed} "
                f"that the prefix cache has, which leaves none of its {length} to compute"
            )
            self._report("NoCrash", "scheduler", event["request"], detail)

    def _judge_reports(self, event: Event) -> None:
        states = event["states"]
        # By id, or by block id. A request that fails for it has ended by now.
        for request_id in (*event["failed"], *event["invalid"]):
            if states[request_id] not in (None, "finished"):
                self._failed("worker", request_id, "the load of {} was abandoned")
        freed = set()
        for kind in ("received", "sent"):
            for request_id in event[kind]:
                self._signal(f"hears {{}} {kind}", request_id)
                is_awaited = kind in self.calls[request_id].awaited and states[request_id]
                if not is_awaited or request_id in freed:
                    detail = (
                        f"{request_id} is reported as {kind}, which the scheduler does not await"
                    )
                    self._report("ReportedOnce", "worker", request_id, detail)
                elif states[request_id] == "finished":
                    freed.add(request_id)  # Either completion frees a finished request.

    def _failed(self, half: str, request_id: str, template: str) -> None:
        self._report("NoFailureWithoutFault", half, request_id, template.format(request_id))
