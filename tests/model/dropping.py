"""Judges a saved trace by trying every step's absence. It shares nothing with the shrinker."""

import functools

from model.lang import reference
from model.lang.declarations import Fairness
from model.lang.outcome import NO_DEADLOCK


def droppable(spec, trace, window=None):
    """The indexes of the steps without which the rest still break the property."""
    by_label = {action.label: action for action in spec.actions}
    actions = [by_label[step.action] for step in trace.steps[1:]]
    holds = functools.cache(lambda predicate, state: reference.evaluate(spec, predicate, state))

    @functools.cache
    def after(action, state):
        return {move.state for move in reference.outcomes(spec, action, state)}

    def walks(actions):
        found = [[state] for state in initial]
        for action in actions:
            found = [[*walk, state] for walk in found for state in after(action, walk[-1])]
        return found

    def is_fair(liveness, states, taken):
        for action in set(spec.actions) - set(taken):
            if fairness := liveness.counts_on(action):
                can = (bool(after(action, state) - {state}) for state in states)
                if all(can) if fairness is Fairness.WEAK else any(can):
                    return False
        return True

    def starves(liveness, walk, actions, loop):
        since = len(walk)  # From here on the goal is false.
        while since and not holds(liveness, walk[since - 1])[1]:
            since -= 1
        is_waiting = since <= loop and any(holds(liveness, state)[0] for state in walk[since:])
        return is_waiting and is_fair(liveness, walk[loop:], actions[loop:])

    def breaks(walk, actions):
        if trace.loop is not None:
            loops = [place for place, state in enumerate(walk) if state == walk[-1]]
            return any(starves(each, walk, actions, at) for each in declared for at in loops)
        if trace.property == NO_DEADLOCK:
            is_stuck = not any(after(action, walk[-1]) for action in spec.actions)
            return is_stuck and not any(holds(each, walk[-1]) for each in spec.terminals)
        return not all(holds(each, state) for each in declared for state in walk)

    def is_counterexample(actions):
        return any(
            breaks(walk, actions)
            and (not windows or any(holds(each, state) for each in windows for state in walk))
            for walk in walks(actions)
        )

    initial = reference.initial_states(spec)
    declared = [each for each in spec.invariants + spec.liveness if each.name == trace.property]
    windows = [each for each in spec.witnesses if each.name == window]
    assert is_counterexample(actions)
    return [n + 1 for n in range(len(actions)) if is_counterexample(actions[:n] + actions[n + 1 :])]
