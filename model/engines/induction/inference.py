"""Adds guessed lemmas to some claims, and drops claims, until what is left is inductive.

z3 finds a state that has every claim, and a step from it that breaks one. Then:

- If a sample is like that state, the claim is false. Walks from there show which others are.
- Else a plain guess that rules the state out is one more claim.
- With none, a broken guess is seldom worth saving. The state is supposed reachable, and the walks
  from it become samples, so that neither that guess nor its like is made again.
- If those walks break one of the spec's own claims, the state must go, with any guess at all.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from model.compiler import ir
from model.engines import smt
from model.engines.induction import guesses, obligations
from model.engines.induction.causes import Circuit, Effect, slots_in
from model.engines.induction.obligations import CLAIMS_PER_QUERY, Step
from model.engines.induction.samples import REACHABLE, Cube, Samples
from model.engines.limits import initial_states_of
from model.lang.records import Codes

FIRST_SAMPLES = 2**17
MORE_SAMPLES = 2**10
MAX_TURNS = 10_000  # counterexamples to learn from; after that, each one drops its claim

Goal = Sequence[ir.Expr]  # the claims of one invariant


@dataclass(frozen=True)
class Failure:
    """One step from this state breaks a claim, or faults."""

    state: Codes
    is_reachable: bool  # else it is not known to be


@dataclass
class Inferred:
    claims: dict[ir.Expr, Cube | None]  # those that are left, in order; a guess has its cube
    failures: dict[ir.Expr, Failure] = field(default_factory=dict)
    fault: Failure | None = None


def infer(
    encoding: obligations.Encoding, goals: Sequence[Goal], stated: Sequence[ir.Expr]
) -> Inferred:
    """Infer lemmas. It stops early once every goal has lost a claim, or a fault is possible."""
    inference = _Inference(encoding, goals, stated)
    inference.run()
    return inference.result


class _Inference:
    def __init__(
        self, encoding: obligations.Encoding, goals: Sequence[Goal], stated: Sequence[ir.Expr]
    ) -> None:
        self._encoding, self._goals = encoding, goals
        self.result = Inferred(dict.fromkeys(itertools.chain(stated, *goals)))
        self._claims = self.result.claims
        self._samples = Samples(encoding.program, list(self._claims))
        self._guesser = guesses.Guesser(encoding.program, self._samples)
        self._circuits: dict[ir.Expr, Circuit] = {}
        self._turns_left, self._drops = MAX_TURNS, 0
        self._supposed: list[tuple[Codes, list[int]]] = []
        self._walk([*initial_states_of(encoding.program)], FIRST_SAMPLES, REACHABLE)

    def _has_failed(self) -> bool:
        is_lost = (any(each not in self._claims for each in goal) for goal in self._goals)
        return bool(self.result.fault) or all(is_lost)

    def run(self) -> None:
        """Settle every step. Solvers keep their assumptions, so a dropped claim restarts all."""
        transitions = obligations.transitions(self._encoding.program)
        effects = [Effect(each, *smt.guards(each)) for each in transitions]
        while not self._has_failed():
            steps = [Step(self._encoding, each) for each in transitions]
            kept: list[set[ir.Expr]] = [set() for _ in steps]
            drops, turns_left = self._drops, None
            while turns_left != self._turns_left:
                turns_left = self._turns_left
                for step, effect, done in zip(steps, effects, kept, strict=True):
                    self._settle(step, effect, done)
            if drops == self._drops:
                break

    def _settle(self, step: Step, effect: Effect, done: set[ir.Expr]) -> None:
        """Go on until this step keeps every claim, and cannot fault."""
        while not self._has_failed():
            step.assume(self._claims)
            if ir.TRUE not in done:  # which stands for the absence of faults
                if (state := step.faulting()) is None:
                    done.add(ir.TRUE)
                elif not self._rule_out(state, effect.cause_of_fault(state), None):
                    self.result.fault = self.result.fault or Failure(state, is_reachable=False)
                continue
            waiting = [each for each in self._claims if each not in done]
            done.update(each for each in waiting if not step.may_change(each))
            if not (asked := [each for each in waiting if each not in done][:CLAIMS_PER_QUERY]):
                return
            while asked and not self.result.fault and (state := step.breaking(asked)) is not None:
                after, enabling = effect.after(state)
                results = ((self._circuit(each).evaluate(after)[0], each) for each in asked)
                causes = {each: cause | enabling for (holds, cause), each in results if not holds}
                claim = min(causes, key=lambda each: causes[each].bit_count())
                if not self._rule_out(state, causes[claim], claim):
                    self._drop(claim, Failure(state, is_reachable=False))
                asked = [each for each in asked if each in self._claims]
                step.assume(self._claims)
            done.update(asked)

    def _circuit(self, claim: ir.Expr) -> Circuit:
        if claim not in self._circuits:
            self._circuits[claim] = Circuit([claim])
        return self._circuits[claim]

    def _rule_out(self, state: Codes, cause: int, claim: ir.Expr | None) -> bool:
        """Add a lemma that the state breaks, or learn why there is none. Else return False."""
        if not self._turns_left:
            return False
        self._turns_left -= 1
        slots = [slot for slot in slots_in(cause) if slot in self._samples.sizes]
        if alike := self._samples.agreeing(state, slots):
            sample, origin = alike
            if not self._walk([sample], MORE_SAMPLES, origin):
                self._reject(origin)
                return True
            return claim is not None and claim not in self._claims
        if cube := self._guesser.plain(state, slots):
            return self._add(cube)
        if claim is not None and self._claims[claim]:
            self._supposed.append((state, slots))
            if self._walk([state], MORE_SAMPLES, origin=len(self._supposed)):
                return True
        return self._add(self._guesser.any(state, slots))

    def _reject(self, origin: int) -> None:
        """Drop the samples from a supposed state that breaks a claim after all, and rule it out."""
        self._samples.remove(origin)
        self._add(self._guesser.any(*self._supposed[origin - 1]))

    def _add(self, cube: Cube | None) -> bool:
        if cube is None:
            return False
        lemma = guesses.outside(cube, self._samples.sizes)
        if lemma in self.result.failures:
            return False
        self._claims.setdefault(lemma, cube)
        return True

    def _walk(self, starts: Sequence[Codes], count: int, origin: int) -> bool:
        """Add samples, and drop the claims they break. False if a supposed start breaks one."""
        walked = self._samples.walk(starts, count)
        broken = {claim: state for claim, state in walked.broken.items() if claim in self._claims}
        if origin != REACHABLE and (broken or walked.faults_in is not None):
            return False
        if walked.faults_in is not None:
            self.result.fault = Failure(walked.faults_in, is_reachable=True)
        for claim, state in broken.items():
            self._drop(claim, Failure(state, is_reachable=True))
        batches = self._samples.add(walked, origin)
        for claim, cube in list(self._claims.items()):
            if cube and any(batch.inside(cube) for batch in batches):
                self._drop(claim, None)
        return True

    def _drop(self, claim: ir.Expr, failure: Failure | None) -> None:
        del self._claims[claim]
        self._drops += 1
        if failure:
            self.result.failures[claim] = failure
