"""Runs one case, and records what happens."""

from collections.abc import Callable
from typing import Any

from gen.rig import causes
from gen.rig.contract.watchdog import Hang
from gen.rig.errors import NotExercised
from gen.rig.journal import PropertyViolation, Violation
from gen.run.deployments import judging, pacing
from gen.run.deployments.sample import Case
from gen.run.record import Record
from gen.run.recorder import Recorder

REFUSED = "refused"  # begins a record's `missed`
# What a connector raises on purpose as it starts. A KeyError, say, is a slip.
REFUSALS = (AssertionError, NotExercised, RuntimeError, ValueError)


def perform(case: Case, cluster: Any) -> None:
    """The body of the case's test, for a Recorder to go around."""
    __tracebackhide__ = True
    cluster.deployment = case.deployment
    try:
        pacing.take(case.ordering, cluster)
    except (Exception, NotExercised) as error:
        if len(cluster.journal.steps) > 1 or isinstance(error, PropertyViolation):
            raise
        if isinstance(error, REFUSALS if case.subject.may_refuse else NotExercised):
            raise NotExercised(f"{REFUSED}: {reason(error)}") from None
        if case.subject.may_refuse:  # It may be the rig that lacks something.
            raise
        detail = f"it cannot start: {causes.describe(error)}"
        raise PropertyViolation([_crash("engine", 1, detail)], cluster.journal.steps) from error


def run(
    case: Case,
    new_cluster: Callable[[], Any],
    go_on: Callable[[Any, Record], None] = lambda *_: None,
) -> Record:
    """`go_on` takes more steps after the case's own."""
    recorder = None
    try:
        with new_cluster() as cluster, (recorder := Recorder(cluster)).running():
            cluster.journal.are_all_known = lambda: (
                case.goes_on and not judging.unexpected(case, recorder.so_far())
            )
            perform(case, cluster)
            go_on(cluster, recorder.record)
    except AssertionError as error:  # The contract's rig says so if `shutdown` fails.
        if not recorder:
            raise
        if recorder.record.is_complete:
            recorder.record.violations.append(_crash("connector", None, str(error)))
    record, raised = recorder.record, recorder.raised
    if isinstance(raised, Hang) and not raised.is_the_adapters:
        record.error = None
        record.violations.append(_crash("connector", len(record.steps), str(raised)))
    return record


def reason(refusal: BaseException) -> str:
    text = str(refusal) if isinstance(refusal, NotExercised) else causes.describe(refusal)
    return " ".join(text.split())


def _crash(component: str, step: int | None, detail: str) -> Violation:
    return Violation("NoCrash", component, step, detail)
