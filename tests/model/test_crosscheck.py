"""A miscompilation, seeded here, ends in an error and never in "holds"."""

from dataclasses import replace

import pytest
import z3

from model.compiler import compile_spec, ir
from model.engines import smt
from model.engines.crosscheck import CrossCheck
from model.engines.native import circuit
from tests.model.examples import marked

SPEC = """
TOP = param("TOP", 5, range(10**6))

class State(Record):
    n: Annotated[int, Range(0, TOP)]
    is_armed: bool
    is_stray: bool

@action(fairness=WEAK)
def count(s):
    require(s.n < TOP)
    s.n += 1

@action
def arm(s):
    require(s.n == TOP - 2)
    say("P", {False: "arms"}[s.is_stray])
    s.is_armed = True

@invariant
def Even(s): return s.n != 3 or not s.is_stray

@lemma
def NeverStray(s): return not s.is_stray

@liveness
def Ends(s): return leads_to(s.n == 1, s.n == TOP)

@sometimes
def Armed(s): return s.is_armed

@terminal
def Done(s): return s.n == TOP
"""
OPTIONS = {
    "explore": [],
    "bmc": ["--engine", "bmc", "--property", "Even"],
    "induct": ["--engine", "induct", "--property", "Even"],
}


def second_step(**changes):
    def seed(program):
        first, second = program.transitions
        return {"transitions": [first, replace(second, **changes)]}

    return seed


def always(section, value):
    return lambda program: {section: [replace(p, value=value) for p in getattr(program, section)]}


def side(number, value):
    def seed(program):
        (pair,) = map(list, program.liveness)
        pair[number] = replace(pair[number], value=value)
        return {"liveness": [tuple(pair)]}

    return seed


SEEDS = {
    "a lost effect": (second_step(updates={}), "what arm does"),
    "a lost guard": (second_step(checks=()), "what arm does"),
    "a lost step": (second_step(checks=(ir.Check(ir.TRUE, False),)), "what arm does"),
    "an invariant": (always("invariants", ir.FALSE), "Even"),
    "a witness": (always("witnesses", ir.TRUE), "Armed"),
    "a terminal": (always("terminals", ir.TRUE), "Done"),
    "a trigger": (side(0, ir.FALSE), "the trigger of Ends"),
    "a goal": (side(1, ir.TRUE), "the goal of Ends"),
}


@pytest.fixture
def miscompile(monkeypatch):
    def install(seed):
        def compiled(*arguments, **keywords):
            program = compile_spec(*arguments, **keywords)
            return replace(program, **seed(program))

        monkeypatch.setattr("model.run.translations.compile_spec", compiled)

    return install


@pytest.mark.parametrize("engine", OPTIONS)
def test_the_spec_passes_as_it_is(check, write_spec, engine):
    """Its `say` raises in states that only a proof starts from."""
    spec = write_spec(SPEC.replace("return not s.is_stray", "return s.n != 3 or not s.is_stray"))
    assert check(spec, *OPTIONS[engine]).status == (3 if engine == "bmc" else 0)


@pytest.mark.parametrize("call", ["elapse(0.5)", "say('P', s.n)", "drive('step', [s.n], to=None)"])
def test_a_spec_that_holds_may_narrate_what_no_trace_could_keep(check, write_spec, call):
    spec = write_spec(SPEC.replace("    s.n += 1", f"    {call}\n    s.n += 1"))
    assert check(spec).status == 0


@pytest.mark.parametrize("engine", OPTIONS)
@pytest.mark.parametrize(("seed", "words"), SEEDS.values(), ids=SEEDS)
def test_each_engine_notices(check, write_spec, miscompile, engine, seed, words):
    miscompile(seed)
    message = check(spec := write_spec(SPEC), *OPTIONS[engine]).refusal()
    assert message.startswith(f"error: {spec}:") and f"does not confirm {words} where" in message


@pytest.mark.parametrize("name", ["a lost effect", "a lost guard", "a witness", "a goal"])
def test_a_large_search_notices_by_its_sample(check, write_spec, miscompile, name):
    """`arm` is enabled in one state of 300,000, and changes it."""
    seed, words = SEEDS[name]
    miscompile(second_step(updates={2: ir.const(1)}) if name == "a lost effect" else seed)
    assert f"does not confirm {words}" in check(write_spec(SPEC), "--set", "TOP=300000").refusal()


def test_a_proof_is_compared_on_states_that_are_not_reachable(check, write_spec, miscompile):
    """No reachable state tells this lemma from the spec's."""
    miscompile(lambda program: always("lemmas", ir.TRUE)(program))
    spec = write_spec(
        SPEC.replace("@lemma", "@lemma  # here").replace("s.n != 3 or not s.is_stray", "True")
    )
    message = check(spec, *OPTIONS["induct"]).refusal()
    assert message.startswith(f"error: {marked(spec)}: ") and "is_stray=True" in message


def test_a_wrong_gate_is_noticed(check, write_spec, monkeypatch):
    monkeypatch.setattr(circuit._Gates, "_xor", lambda gates, a, b: gates.mux(a, circuit.ON, b))
    assert "does not confirm what count does" in check(write_spec(SPEC)).refusal()


@pytest.mark.parametrize("engine", ["bmc", "induct"])
def test_a_wrong_term_is_noticed(check, write_spec, monkeypatch, engine):
    monkeypatch.setitem(smt._OPERATIONS, "add", z3.Z3_mk_bvor)
    assert "does not confirm what count does" in check(write_spec(SPEC), *OPTIONS[engine]).refusal()


def test_narration_that_raises_in_a_reachable_state_is_an_error(check, write_spec):
    spec = write_spec(SPEC.replace("[s.is_stray])", "[s.is_armed])  # here"))
    assert check(spec).refusal().startswith(f"error: {marked(spec)}: KeyError: True")


def test_the_sample_is_the_same_each_time_and_spread(check, write_spec, monkeypatch, tmp_path):
    log, step = tmp_path / "log", CrossCheck.step

    def logged(self, state, action, *rest):
        with log.open("a") as file:
            print(state[0], action, file=file)
        step(self, state, action, *rest)

    monkeypatch.setattr(CrossCheck, "step", logged)
    samples = []
    for _ in range(2):
        log.write_text("")
        assert check(write_spec(SPEC), "--set", "TOP=9999").status == 0
        samples.append([tuple(map(int, line.split())) for line in log.read_text().splitlines()])
    assert samples[0] == samples[1]
    assert {n // 1000 for n, _ in samples[0]} == set(range(10))
    assert (9997, 1) in samples[0] and len(samples[0]) < 9999
