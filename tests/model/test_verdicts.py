"""What each engine says of small specs."""

import pytest

from model.lang import loader
from model.lang.outcome import NO_DEADLOCK, Behaviour
from model.traces import replay
from tests.model.examples import COUNTER, TWO_PHASE, WRAPS

LADDER = """
class State(Record):
    rung: Annotated[int, Range(0, 3)]

@action
def climb(s):
    require(s.rung < 2)
    s.rung += 1
"""

TWINS = """
class State(Record):
    a: Annotated[int, Range(0, 511)]  # Inference leaves so wide a field alone.
    b: Annotated[int, Range(0, 511)]

@action
def step(s):
    s.a, s.b = (s.a + 1) % 512, (s.b + 1) % 512

@invariant
def TopTogether(s):
    return s.a < 511 or s.b == 511
"""


@pytest.mark.parametrize(("managers", "states"), [(3, 288), (6, 50_816)])
def test_two_phase_commit_has_its_published_states(check, managers, states):
    ran = check(TWO_PHASE, "--set", f"N={managers}", "--json")
    result = ran.result("Consistent")
    assert (ran.status, result["verdict"], result["states"]) == (0, "holds", states)


@pytest.mark.parametrize(("rung", "verdict", "status"), [(1, "violated", 1), (2, "holds", 0)])
def test_a_state_with_no_step_is_a_deadlock_unless_terminal(
    check, write_spec, rung, verdict, status
):
    ran = check(write_spec(LADDER, f"@terminal\ndef Top(s): return s.rung == {rung}"), "--json")
    assert (ran.verdicts["NoDeadlock"], ran.status) == (verdict, status)


def test_a_state_with_no_fields_and_no_actions_is_a_deadlock(check, write_spec):
    result = check(write_spec("class State(Record): pass"), "--json").result("NoDeadlock")
    assert (result["verdict"], result["states"]) == ("violated", 1)


def test_an_action_that_never_fires_fails_the_run(check, write_spec):
    ran = check(write_spec(COUNTER, "@action\ndef never(s): require(s.n > 3)"), "--json")
    result = ran.result("NoDeadAction")
    assert (ran.status, result["verdict"]) == (1, "violated")
    assert "never" in result["reason"].split(": ")[1] and "count" not in result["reason"]


@pytest.mark.parametrize(("rung", "verdict", "status"), [(2, "holds", 0), (3, "violated", 1)])
def test_a_witness_must_be_reached(check, write_spec, rung, verdict, status):
    witness = f"@sometimes\ndef High(s): return s.rung == {rung}"
    ran = check(write_spec(LADDER, witness, "@terminal\ndef Any(s): return True"), "--json")
    assert (ran.verdicts["High"], ran.status) == (verdict, status)


def test_more_predicates_than_one_word_has_bits(check, write_spec):
    many = [f"@invariant\ndef Not{n}(s): return s.n * 2 != {n}" for n in range(140)]
    verdicts = check(write_spec(COUNTER, *many), "--set", "TOP=70", "--json").verdicts
    assert [n for n in range(140) if verdicts[f"Not{n}"] == "violated"] == list(range(0, 140, 2))


@pytest.mark.parametrize(("options", "verdict"), [([], "holds"), (["--set=calm=0"], "violated")])
def test_an_assumption_is_on_until_it_is_turned_off(check, write_spec, options, verdict):
    spec = write_spec("""
        CALM = assumption("calm", "No storms.")

        class State(Record):
            wet: bool

        @action
        def weather(s):
            s.wet = not CALM

        @invariant
        def Dry(s):
            return not s.wet
    """)
    assert check(spec, "--json", *options).verdicts["Dry"] == verdict


@pytest.mark.parametrize(
    ("lemma", "verdict", "status"),
    [
        ("s.a == s.b", "proved", 0),
        ("s.a < 2 and s.a == s.b", "proved", 0),  # Only the false part is dropped.
        ("True", "inconclusive", 3),
        ("s.a == 0 and s.b == 0", "inconclusive", 3),  # It would do, if it were true.
        ("False", "inconclusive", 3),
    ],
)
def test_induction_needs_a_true_lemma(check, write_spec, lemma, verdict, status):
    spec = write_spec(TWINS, f"@lemma\ndef Help(s): return {lemma}")
    ran = check(spec, "--engine", "induct", "--json")
    assert (ran.verdicts["TopTogether"], ran.status) == (verdict, status)


def test_induction_names_the_lemmas_that_it_had_to_drop(check, write_spec):
    spec = write_spec(TWINS, "@lemma\ndef Low(s): return s.a < 2")
    assert "Low" in check(spec, "--engine", "induct", "--json").result("TopTogether")["reason"]


def test_prove_adds_an_induction_to_the_default_run(check, write_spec):
    spec = write_spec(TWINS, "@lemma\ndef Same(s): return s.a == s.b", "prove(TopTogether)")
    results = [r for r in check(spec, "--json").results if r["property"] == "TopTogether"]
    assert [(r["engine"], r["verdict"]) for r in results] == [
        ("explore", "holds"),
        ("induct", "proved"),
    ]


def test_induction_proves_nothing_of_a_spec_that_may_overflow(check, write_spec):
    spec = write_spec(LADDER.replace("< 2", "< 9"), "@invariant\ndef Fine(s): return s.rung < 4")
    result = check(spec, "--engine", "induct", "--json").result("Fine")
    assert result["verdict"] == "inconclusive" and "overflow" in result["reason"]


@pytest.mark.parametrize(("depth", "verdict"), [(2, "inconclusive"), (3, "violated")])
def test_bmc_sees_as_far_as_its_depth(check, write_spec, depth, verdict):
    ran = check(write_spec(COUNTER), "--set=LIMIT=3", "--engine=bmc", "--depth", depth, "--json")
    assert ran.verdicts["Small"] == verdict


def test_bmc_says_holds_once_every_behaviour_has_ended(check, write_spec):
    spec = write_spec(LADDER, "@invariant\ndef Low(s): return s.rung < 3")
    assert check(spec, "--engine=bmc", "--json").verdicts["Low"] == "holds"


@pytest.mark.parametrize("engine", ["bmc", "induct"])
def test_z3_leaves_liveness_not_shown_and_says_so(check, write_spec, engine):
    path = write_spec(COUNTER, WRAPS)
    ran = check(path, "--json", "--engine", engine)
    assert (ran.status, ran.verdicts["Wraps"]) == (3, "inconclusive")
    assert "NOT SHOWN (left to --engine explore): Wraps" in check(path, "--engine", engine).out


@pytest.mark.parametrize(
    ("prop", "states", "loop"),
    [
        ("Small", [1, 2], None),  # It does not start at the start.
        ("Small", [0, 2], None),  # No action takes this step.
        ("Small", [0, 1], None),  # Nothing is broken yet.
        (NO_DEADLOCK, [0, 1], None),
        ("Wraps", [0, 1], 1),  # Stopping here is unfair.
        ("Wraps", [0, 1, 2, 3, 0], 0),  # The goal is on the loop.
    ],
)
def test_cpython_rejects_a_false_counterexample(write_spec, prop, states, loop):
    spec = loader.load(loader.find(str(write_spec(COUNTER, WRAPS))), {"LIMIT": 2})
    with pytest.raises(replay.Disagreement):
        replay.confirm(spec, prop, Behaviour([(n,) for n in states], loop))
