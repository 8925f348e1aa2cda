"""Records each generated test as pytest runs it, and raises what the verdict calls for."""

from collections.abc import Generator
from typing import Any

import pytest

from gen.rig.journal import PropertyViolation
from gen.run.expectations import Expectation
from gen.run.recorder import Recorder
from gen.run.verdicts import KnownFinding, Outcome, Verdict, judge

EXPECTED, VERDICT = pytest.StashKey[Expectation](), pytest.StashKey[Verdict]()


def expect(item: pytest.Item, expected: Expectation) -> None:
    item.stash[EXPECTED], release = expected, expected.release
    if expected.not_applicable:
        item.add_marker(pytest.mark.skip(f"not applicable on {release}: {expected.not_applicable}"))
    elif expected.finding:  # Strict, so that it fails if it passes, unless with --runxfail.
        broken = expected.must_break or [prop for prop, _ in expected.may_break]
        reason = f"{expected.finding} breaks {', '.join(broken)} on {release}"
        item.add_marker(pytest.mark.xfail(reason=reason, strict=True, raises=KnownFinding))


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    __tracebackhide__ = True
    if not (expected := pyfuncitem.stash.get(EXPECTED, None)):
        return (yield)
    cluster: Any = pyfuncitem.funcargs["cluster"]
    recorder = Recorder(cluster, is_tour=bool(expected.steps), follow=expected)
    with recorder.running():
        yield
    record, raised = recorder.record, recorder.raised
    verdict = pyfuncitem.stash[VERDICT] = judge(record, expected)
    if record.cut_at:
        pyfuncitem.user_properties.append(("ends_at_step", record.cut_at))
    cluster.journal.violations.clear()
    if raised and not record.is_complete:
        # The cluster's teardown raises whatever else was broken before it.
        cluster.journal.violations |= {each.property: each for each in verdict.unexpected}
        raise raised
    error: AssertionError
    if verdict.outcome is Outcome.REPRODUCED:
        error = KnownFinding(record.violations, record.steps)
        if not expected.finding:
            reason = f"it agrees with the model, and meets {', '.join(verdict.findings)}"
            pyfuncitem.add_marker(pytest.mark.xfail(reason=reason, raises=KnownFinding))
    elif record.violations:  # A broken property says more than the mismatch that it causes.
        error = PropertyViolation(record.violations, record.steps)
    elif verdict.mismatch:
        error = verdict.mismatch.as_error(record.steps)
    else:
        return True
    raise error.with_traceback(raised.__traceback__ if raised else None)
