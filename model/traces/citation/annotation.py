"""Adds functions and participants to a trace that was saved before its spec named them."""

from model.lang import loader, reference
from model.lang.declarations import Spec
from model.lang.errors import UsageError
from model.lang.narration import Sentence
from model.traces.itf import Trace
from model.traces.rerun import rerun, settings_of


def annotated(trace: Trace, spec: Spec) -> Trace:
    """Replay the trace on the spec. One that is annotated, or does not replay, stays as it is."""
    if any(each.is_annotated for step in trace.steps for each in step.sentences):
        return trace
    try:
        today = loader.load(loader.sources[spec], settings_of(trace, spec))
        paths = rerun(
            trace, today, lambda step, move: _said(move).keys() >= {*step.sentences}
        ).paths
    except UsageError:
        return trace
    if not paths:
        return trace
    steps = [
        step.model_copy(update={"sentences": [_said(move)[each] for each in step.sentences]})
        for step, move in zip(trace.steps, paths[0], strict=True)
    ]
    return trace.model_copy(update={"steps": steps})


def _said(move: reference.Move) -> dict[Sentence, Sentence]:
    """The move's sentences, by their words alone."""
    return {Sentence(each.actor, each.text): each for each in move.narration.sentences}
