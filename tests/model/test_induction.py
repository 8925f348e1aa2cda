"""Inferred lemmas, the check that they must pass, and how a failed proof is reported."""

import pytest

from model.compiler import compile_spec, ir
from model.engines.induct import induct
from model.engines.induction import inference, obligations
from model.lang import loader
from model.lang.outcome import Verdict
from model.run.plan import Engine, Selection, plans

TWINS = """
TOP = param("TOP", 7, range(1, 512))
SLIPS_AT = param("SLIPS_AT", -1, range(-1, 512))

class State(Record):
    a: Annotated[int, Range(0, TOP)]
    b: Annotated[int, Range(0, TOP)]
    lit: bool

@action
def switch(s):
    s.lit = not s.lit

@action
def step(s):
    require(s.a < TOP)
    say("Ann", "steps")
    s.b += s.a != SLIPS_AT
    s.a += 1

@invariant
def TopTogether(s):
    return s.a < TOP or s.b == TOP
"""


@pytest.fixture
def twins(write_spec):
    source = loader.find(str(write_spec(TWINS)))
    return lambda **settings: compile_spec(loader.load(source, settings))


@pytest.fixture(params=["all samples", "hardly any"])
def samples(request, monkeypatch):
    if request.param == "hardly any":
        monkeypatch.setattr(inference, "FIRST_SAMPLES", 0)
        monkeypatch.setattr(inference, "MORE_SAMPLES", 0)


def test_inference_finds_the_lemmas_and_rules_out_the_overflow(twins, samples):
    program = twins()
    assert not obligations.is_inductive(
        obligations.Encoding(program), [program.invariants[0].value]
    )
    assert induct(program).judgements["TopTogether"].verdict is Verdict.PROVED


def test_a_false_invariant_is_inconclusive_even_if_no_sample_breaks_it(twins, samples):
    judgement = induct(twins(SLIPS_AT=4)).judgements["TopTogether"]
    assert (judgement.verdict, judgement.counterexample) == (Verdict.INCONCLUSIVE, None)
    assert judgement.failed_step.is_reachable


def test_inference_gives_up_at_its_limit(twins, monkeypatch):
    monkeypatch.setattr(inference, "MAX_TURNS", 2)
    assert induct(twins()).judgements["TopTogether"].verdict is Verdict.INCONCLUSIVE


def test_each_obligation_is_checked(twins):
    encoding = obligations.Encoding(twins())
    a, b = ir.var(0, 7), ir.var(1, 7)
    assert obligations.is_inductive(encoding, [ir.eq(a, b)])
    assert not obligations.is_inductive(encoding, [ir.lt(b, a)])  # Only the start lacks it.
    assert not obligations.is_inductive(encoding, [ir.eq(a, b), ir.lt(a, ir.const(5))])
    assert not obligations.is_inductive(encoding, [ir.TRUE])  # b may overflow.


@pytest.mark.parametrize("claims", [[], [ir.FALSE]])
def test_inference_is_not_trusted(twins, monkeypatch, claims):
    monkeypatch.setattr(inference, "infer", lambda *_: inference.Inferred(dict.fromkeys(claims)))
    with pytest.raises(RuntimeError, match="not inductive"):
        induct(twins(SLIPS_AT=4))


def test_a_proof_that_fails_on_a_reachable_step_gives_the_trace(check, write_spec):
    ran = check(write_spec(TWINS), "--engine=induct", "--set=SLIPS_AT=4")
    assert ran.status == 1 and "NEW: breaks TopTogether" in ran.out


def test_a_failed_proof_shows_the_step_and_the_fields_that_decide_it(check, write_spec):
    ran = check(write_spec(TWINS), "--engine=induct", "--set=SLIPS_AT=4", "--max-states=2")
    assert ran.status == 3 and "INCONCLUSIVE (a reachable step breaks it)" in ran.out
    assert ran.out.splitlines()[-8:] == [
        "NOT PROVED in example: TopTogether",
        "  from  s.a = 6",
        "        s.b = 5",
        "  step  step",
        "        Ann steps",
        "  to    s.a = 7",
        "        s.b = 6",
        "  That state is reachable: --engine explore shows the way there.",
    ]


def test_a_proof_that_lacks_a_lemma_asks_for_one(check, write_spec):
    path = write_spec(TWINS.replace("s.b += s.a != SLIPS_AT", "s.b = min(s.b + 1, TOP)"))
    ran = check(path, "--engine=induct", "--set=TOP=300")
    assert ran.status == 3 and "  from  s.a = 299" in ran.out and "state a @lemma" in ran.out


def test_a_failed_proof_shows_the_overflow(check, write_spec):
    path = write_spec(TWINS.replace("require(s.a < TOP)", "pass"))
    ran = check(path, "--engine=induct")
    assert ran.status == 3 and "example.py:" in ran.out and "State.b holds 0..7, not 8" in ran.out


@pytest.mark.parametrize(
    ("spec", "scenario", "sizes"),
    [
        ("nixl-pull", "slow-router", {}),
        ("nixl-pull", "failed-reads", {"REQUESTS": 3, "BLOCKS": 2, "D_BLOCKS": 2}),
        ("lmcache-mp", "shared-prompt", {}),
        ("ascend-mooncake", "aborts", {}),
    ],
)
def test_every_invariant_of_a_bundled_spec_is_proved(spec, scenario, sizes):
    (plan,) = plans(Selection(spec, None, scenario, sizes, Engine.INDUCT))
    judgements = induct(compile_spec(plan.jobs[0].spec)).judgements
    assert len(judgements) >= 6
    assert {each.verdict for each in judgements.values()} == {Verdict.PROVED}


@pytest.mark.parametrize(
    ("spec", "scenario", "assumption", "broken"),
    [
        ("nixl-pull", "slow-router", "PROMPT_PREFILL_STEPS", "RightKV"),
        ("lmcache-mp", "one-block", "NO_ABORT_AFTER_ANSWER", "CleanAtRest"),
        ("ascend-mooncake", "busy-engines", "READS_BEAT_THE_TIMEOUT", "NoUseAfterFree"),
    ],
)
def test_with_a_bug_switched_on_the_proof_fails(spec, scenario, assumption, broken):
    (plan,) = plans(Selection(spec, None, scenario, {assumption: False}, Engine.INDUCT))
    judgement = induct(compile_spec(plan.jobs[0].spec), broken).judgements[broken]
    assert judgement.verdict is Verdict.INCONCLUSIVE and judgement.failed_step.is_reachable


def test_the_default_runs_proof_needs_no_inference(monkeypatch):
    monkeypatch.setattr(inference, "infer", lambda *_: pytest.fail("state the missing lemma"))
    (plan,) = plans(Selection("nixl-pull", engine=Engine.INDUCT))
    (job,) = (job for job in plan.jobs if job.only == "ReportedOnce")
    assert induct(compile_spec(job.spec), job.only).judgements[job.only].verdict is Verdict.PROVED
