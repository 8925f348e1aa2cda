"""Records each generated test as pytest runs it, and raises what the verdict calls for."""

import logging
from collections.abc import Callable, Generator
from typing import Any

import pytest

from gen.rig.journal import PropertyViolation
from gen.run.deployments.sample import Case
from gen.run.expectations import Expectation, GeneratedTest
from gen.run.neighbours import goals, schedules, search
from gen.run.record import Record
from gen.run.recorder import Recorder
from gen.run.verdicts import KnownFinding, Outcome, Verdict, judge, judge_again

EXPECTED, VERDICT = pytest.StashKey[Expectation](), pytest.StashKey[Verdict]()
TEST = pytest.StashKey[GeneratedTest]()
CASE = pytest.StashKey[Case]()  # of a test that runs under a deployment
NOTE = "kvspec_note"  # a user property: a line for the summary


def expect(item: pytest.Item, test: GeneratedTest, release: str) -> Expectation:
    item.stash[TEST] = test
    expected = item.stash[EXPECTED] = test.on(release)
    if expected.not_applicable:
        item.add_marker(pytest.mark.skip(f"not applicable on {release}: {expected.not_applicable}"))
    elif expected.finding:  # Strict, so that it fails if it passes, unless with --runxfail.
        broken = expected.must_break or [prop for prop, _ in expected.may_break]
        reason = f"{expected.finding} breaks {', '.join(broken)} on {release}"
        item.add_marker(pytest.mark.xfail(reason=reason, strict=True, raises=KnownFinding))
    return expected


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    __tracebackhide__ = True
    if not (expected := pyfuncitem.stash.get(EXPECTED, None)):
        return (yield)
    cluster: Any = pyfuncitem.funcargs["cluster"]
    recorder = Recorder(cluster, expected)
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
    if verdict.looks_fixed and (result := _search(pyfuncitem, record, expected)):
        verdict = pyfuncitem.stash[VERDICT] = judge_again(result, expected)
        pyfuncitem.user_properties.append((NOTE, verdict.detail))
        if neighbour := result.found or result.stray:
            lines = schedules.as_test(pyfuncitem.stash[TEST].connector, neighbour.record.steps)
            pytest.fail("\n".join([str(verdict.detail), "", *lines]), pytrace=False)
        if not pyfuncitem.config.getoption("--runxfail"):
            pytest.fail(str(verdict.detail), pytrace=False)
    elif (
        verdict.outcome is Outcome.DISAGREES
        and record.breaches & expected.may_break.keys()
        and expected.finding
    ):
        note = f"{expected.finding} is still there, but not as predicted: {verdict.detail}"
        pyfuncitem.user_properties.append((NOTE, note))
    if verdict.outcome is Outcome.REPRODUCED:
        error = KnownFinding(record.violations, record.steps)
        if not expected.finding:
            reason = f"it agrees with the model, and meets {', '.join(verdict.findings)}"
            pyfuncitem.add_marker(pytest.mark.xfail(reason=reason, raises=KnownFinding))
    elif record.violations:  # A broken property says more than the mismatch that it causes.
        listed = dict.fromkeys([*record.violations, *verdict.unexpected])
        error = PropertyViolation(list(listed), record.steps)
    elif verdict.mismatch:
        error = verdict.mismatch.as_error(record.steps)
    else:
        return True
    raise error.with_traceback(raised.__traceback__ if raised else None)


def _search(item: pytest.Function, passed: Record, expected: Expectation) -> search.Result | None:
    """Looks for the finding in the schedules near its test's."""
    cluster: Any = item.funcargs["cluster"]
    new_cluster: Any = item.funcargs.get("vllm_is_loaded")  # A user's own cluster may lack it.
    if not (new_cluster and (most := item.config.getoption("--kv-neighbours"))):
        return None
    cluster.close()  # Two at once would each patch vLLM.

    def run_test(body: Callable[[Any], None]) -> Record:
        with new_cluster() as other:
            other.connector_class = cluster.connector_class
            with (recorder := Recorder(other)).running():
                body(other)
        return recorder.record

    test, steps = item.stash[TEST], [step for _, step in expected.must_break.values()]
    findings = goals.findings_beside(test, expected.release)
    goal = goals.Recurrence(
        passed, list(expected.may_break), next(iter(steps), None), test.finding, findings
    )
    logging.disable()  # The report would have what every engine of the search has logged.
    try:
        return search.search(test.connector, goal, run_test, most)
    finally:
        logging.disable(logging.NOTSET)
