"""Proves invariants by induction, with the spec's lemmas and inferred ones."""

from collections.abc import Iterable

from model.compiler import ir
from model.engines.crosscheck.encoded import Terms
from model.engines.induction import explanation, inference, obligations
from model.engines.limits import initial_states_of, seconds_left
from model.lang import reference
from model.lang.declarations import names
from model.lang.outcome import Behaviour, Judgement, Outcome, Verdict

_MAY_FAULT = "the lemmas do not rule out an overflow or another error in the spec"


def induct(program: ir.Program, only: str | None = None) -> Outcome:
    spec = program.spec
    invariants = [each for each in spec.invariants if only in (None, each.name)]
    judged: dict[str, Judgement] = {}
    for state in initial_states_of(program):
        seconds_left()
        for each in invariants:
            if not reference.evaluate(spec, each, state):
                judged.setdefault(each.name, Judgement(Verdict.VIOLATED, Behaviour([state])))
    goals = {
        name: _claims(p for p in program.invariants if p.source.name == name)
        for name in names(invariants)
        if name not in judged
    }
    if goals:
        judged |= _prove(obligations.Encoding(program), goals)
    return Outcome({name: judged[name] for name in names(invariants)})


def _prove(encoding: obligations.Encoding, goals: dict[str, list[ir.Expr]]) -> dict[str, Judgement]:
    lemmas, stated = encoding.program.lemmas, _claims(encoding.program.lemmas)
    wanted = [claim for claims in goals.values() for claim in claims]
    terms = Terms(encoding.program)
    terms.compare_walks()
    if obligations.is_inductive(encoding, dict.fromkeys(stated + wanted)):
        terms.compare_proof(encoding, stated + wanted)
        return dict.fromkeys(goals, Judgement(Verdict.PROVED))

    found = inference.infer(encoding, list(goals.values()), stated)
    lost = names([p.source for p in lemmas if any(c in found.failures for c in _claims([p]))])
    judged = {}
    for name, claims in goals.items():
        if broken := [claim for claim in claims if claim in found.failures]:
            claim = max(broken, key=lambda each: found.failures[each].is_reachable)
            step = explanation.explain_break(encoding, claim, found.failures[claim])
            reason = f"not inductive, nor {', '.join(lost)}" if lost else "not inductive"
            reason = "a reachable step breaks it" if step.is_reachable else reason
            judged[name] = Judgement(Verdict.INCONCLUSIVE, reason=reason, failed_step=step)
    if not (left := [name for name in goals if name not in judged]):
        return judged
    if found.fault:
        step = explanation.explain_fault(encoding, found.fault)
        verdict = Judgement(Verdict.INCONCLUSIVE, reason=_MAY_FAULT, failed_step=step)
    else:
        # Inference is not trusted: what it leaves is checked from the start.
        claims = [*found.claims, *(claim for name in left for claim in goals[name])]
        if not obligations.is_inductive(encoding, dict.fromkeys(claims)):
            raise RuntimeError("the inferred lemmas are not inductive")
        terms.compare_proof(encoding, claims)
        verdict = Judgement(Verdict.PROVED)
    return judged | dict.fromkeys(left, verdict)


def _claims(predicates: Iterable[ir.Predicate]) -> list[ir.Expr]:
    """Split at each `and`, so that one false part of a lemma does not take the others with it."""
    wholes = (ir.and_(ir.not_(p.fault), p.value) for p in predicates)
    return list(dict.fromkeys(part for whole in wholes for part in ir.conjuncts(whole)))
