"""Takes a saved trace's steps again, on the spec as it is today."""

from collections.abc import Callable
from dataclasses import dataclass

from model.engines.limits import listable_initial_states
from model.lang import reference
from model.lang.declarations import Settings, Spec
from model.lang.outcome import Behaviour
from model.lang.reference import Move
from model.run.catalogue import Finding
from model.traces import replay
from model.traces.itf import Step, Trace


@dataclass(frozen=True)
class Rerun:
    taken: int  # steps, with the initial one
    paths: list[list[Move]]  # one to each state that they can end in


def settings_of(trace: Trace, declared: Spec, finding: Finding | None = None) -> Settings:
    """A parameter that the spec has gained since follows the trace's release and scenario.

    A finding's own trace follows them in everything, since no `--set` had a part in it.
    """
    settings = declared.settings_for(trace.release, trace.scenario)
    if finding and trace.id.partition(".")[0] == finding.name:
        return settings | finding.set
    return settings | {name: v for name, v in trace.config.items() if name in declared.parameters}


def rerun(trace: Trace, spec: Spec, matches: Callable[[Step, Move], bool]) -> Rerun:
    """Follows every outcome that matches. Any action may stand for one that has been renamed."""
    actions = {action.label: [action] for action in spec.actions}
    listable_initial_states(spec)
    first, *rest = trace.steps
    paths = {move.state: [move] for move in reference.initial_moves(spec) if matches(first, move)}
    for taken, step in enumerate(rest):
        if not paths:
            return Rerun(taken, [])
        paths = {
            move.state: [*path, move]
            for state, path in paths.items()
            for action in actions.get(step.action or "", spec.actions)
            for move in reference.outcomes(spec, action, state)
            if matches(step, move)
        }
    return Rerun(len(trace.steps) - (not paths), list(paths.values()))


def why_stale(trace: Trace, spec: Spec, window: str | None) -> str | None:
    """None if some behaviour makes the trace's calls, and breaks at each step what it breaks."""
    found = rerun(trace, spec, lambda step, move: move.narration.calls == step.calls)
    if not found.paths:
        action = trace.steps[found.taken].action or "its initial state"
        return f"the spec no longer takes {action} as the trace does"
    problem = f"it no longer breaks {trace.property}"
    for path in found.paths:
        try:
            steps = replay.confirm(spec, trace.property, _behaviour(spec, path, trace.loop))
        except replay.Disagreement:
            continue
        pairs = zip(trace.steps, steps, strict=True)
        if moved := [name for old, new in pairs for name in old.breaks if name not in new.breaks]:
            problem = f"it no longer breaks {moved[0]} at the same step"
        elif window and not any(window in step.reaches for step in steps):
            problem = f"it no longer passes through {window}"
        else:
            return None
    return problem


def _behaviour(spec: Spec, path: list[Move], loop: int | None) -> Behaviour:
    actions = {
        n: spec.actions.index(move.action) for n, move in enumerate(path) if n and move.action
    }
    return Behaviour([move.state for move in path], loop, actions)
