"""Adds functions and participants to a trace that was saved before its spec named them."""

from model.lang import loader, reference
from model.lang.declarations import Spec
from model.lang.errors import UsageError
from model.lang.narration import Sentence
from model.lang.records import Codes
from model.traces.itf import Step, Trace


def annotated(trace: Trace, spec: Spec) -> Trace:
    """Replay the trace on the spec. One that is annotated, or does not replay, stays as it is."""
    if any(each.is_annotated for step in trace.steps for each in step.sentences):
        return trace
    # A parameter that the spec has gained since then follows the trace's release and scenario.
    settings = spec.settings_for(trace.release, trace.scenario)
    settings |= {name: value for name, value in trace.config.items() if name in spec.parameters}
    try:
        replayed = _replay(trace, loader.load(loader.sources[spec], settings))
    except UsageError:
        return trace
    if replayed is None:
        return trace
    pairs = zip(trace.steps, replayed, strict=True)
    steps = [step.model_copy(update={"sentences": sentences}) for step, sentences in pairs]
    return trace.model_copy(update={"steps": steps})


def _replay(trace: Trace, spec: Spec) -> list[list[Sentence]] | None:
    """The trace's sentences, from a behaviour that takes its actions and has its words."""
    actions = {action.label: action for action in spec.actions}
    first, *rest = trace.steps
    # Several outcomes of an action may say the same, so each is followed.
    reached: dict[Codes, list[list[Sentence]]] = {
        move.state: [sentences]
        for move in reference.initial_moves(spec)
        if (sentences := _matching(first, move)) is not None
    }
    for step in rest:
        if not (action := actions.get(step.action or "")):
            return None
        reached = {
            move.state: [*before, sentences]
            for state, before in reached.items()
            for move in reference.outcomes(spec, action, state)
            if (sentences := _matching(step, move)) is not None
        }
    return next(iter(reached.values()), None)


def _matching(step: Step, move: reference.Move) -> list[Sentence] | None:
    """The step's sentences as the move annotates them, or None if it lacks one."""
    said = {Sentence(each.actor, each.text): each for each in move.narration.sentences}
    return [said[each] for each in step.sentences] if said.keys() >= {*step.sentences} else None
