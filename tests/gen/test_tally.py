"""What the runs under deployments must have shown, for their summary to pass."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from gen.rig.deployment import Deployment
from gen.rig.journal import Journal
from gen.run.deployments import replay, subjects
from gen.run.deployments.orderings import Ordering
from gen.run.deployments.sample import Case, Sample
from gen.run.hooks import tally
from gen.run.record import Record
from gen.run.releases import table
from gen.run.verdicts import Outcome, Verdict

SUBJECT = subjects.of_spec("offloading", table().newest)
CASES = [
    Case(SUBJECT, Ordering("it", ("cluster.start()",)), each, must_load=True)
    for each in (Deployment(model, prompt_tokens=n) for model in ("full", "mla") for n in (100, 32))
]


@pytest.mark.parametrize(
    ("loads", "gaps"),
    [
        ((1, 1, 1, 1), []),
        ((1, 0, 0, 1), []),
        ((0, 1, 1, 1), ["offloading loaded no KV with the defaults"]),
        ((1, 1, 0, 0), ["offloading loaded no KV with the model mla"]),
        ((0, 0, 0, 0), ["offloading loaded no KV under any deployment"]),
    ],
)
def test_the_defaults_and_each_model_must_load(loads, gaps):
    summary, whole = tally.Tally(), Sample(CASES, SUBJECT.space, 0)
    for case, count in zip(CASES, loads, strict=True):
        noted = tally.note(whole, case, Record(loads=count), Verdict(Outcome.PASSES))
        summary.pytest_runtest_logreport(SimpleNamespace(when="call", user_properties=[noted]))
    assert list(summary.not_shown()) == gaps


@pytest.mark.parametrize(("error", "is_refused"), [(ValueError, True), (KeyError, False)])
def test_a_slip_at_the_start_is_no_refusal(error, is_refused):
    def start():
        raise error("mla")

    case = replace(CASES[2], subject=replace(SUBJECT, may_refuse=True))
    with pytest.raises(replay.NotExercised if is_refused else error):
        replay.perform(case, SimpleNamespace(start=start, journal=Journal()))
