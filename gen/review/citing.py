"""Cites a difference as a trace: a finding's own, or a test's steps as far as the failure."""

import ast
import dataclasses

from gen.render.script import script_of
from gen.review.causes import finding_of
from gen.review.differences import Difference, Kind
from gen.run.expectations import GeneratedTest
from model.lang import loader
from model.lang.declarations import Spec
from model.lang.naming import identifier
from model.tours import saved
from model.tours.following import StepResult, follow
from model.traces import citation, itf
from model.traces.citation.facts import Item
from model.traces.itf import Step, Trace


def cite(difference: Difference) -> citation.Citation | None:
    """The citation, or None if the test has no trace or the saved one has changed since."""
    test, release = difference.side.seen.test, difference.side.release
    if not test.has_trace:
        return None
    if not (whole := _tour(test, release) if test.finding is None else _saved_trace(test)):
        return None
    broken = [each.property for each in difference.violations]
    if finding_of(difference):
        cited = citation.cite(whole)
    else:
        cited = citation.cite(_up_to_failure(whole, difference))
        side = "base" if difference.kind is Kind.FIXED else "head"
        outcome = f"breaks {' and '.join(broken)}" if broken else "does otherwise"
        text = f"The model describes the steps like this. By the last of them the {side} {outcome}."
        cited = dataclasses.replace(cited, summary=text)
    facts = {name: items for name, items in cited.facts.items() if broken or name != "Breaks"}
    if cited.trace.release != release:
        facts["Release"] = [
            Item(cited.trace.release or "", "of the model that describes these steps")
        ]
    return dataclasses.replace(cited, facts=facts)


def summary(test: GeneratedTest) -> str:
    """The test's docstring, on one line."""
    functions = (
        n for n in ast.parse(test.path.read_bytes()).body if isinstance(n, ast.FunctionDef)
    )
    text = next(ast.get_docstring(each) for each in functions if each.name == test.name)
    return " ".join((text or "").split())


def _up_to_failure(whole: Trace, difference: Difference) -> Trace:
    """Cuts the trace at the failure, and marks what the code broke, not what the model does."""
    statements = script_of(whole.id, whole.steps).steps

    def action_at(step: int | None) -> int:
        later = (s.upto for s in statements[step - 1 :] if s.upto is not None) if step else iter(())
        return next(later, len(whole.steps) - 1)

    end = action_at(difference.step)
    broken = [(v.property, min(action_at(v.step), end)) for v in difference.violations]
    steps = [
        step.model_copy(update={"breaks": [prop for prop, at in broken if at == index]})
        for index, step in enumerate(whole.steps[: end + 1])
    ]
    prop = broken[0][0] if broken else ""
    return whole.model_copy(
        update={"steps": steps, "property": prop, "finding": None, "loop": None}
    )


def _saved_trace(test: GeneratedTest) -> Trace | None:
    for name, path in itf.saved_in(loader.spec_folder() / "traces").items():
        if f"test_{identifier(name)}" == test.name:
            return itf.read(path)
    return None


def _tour(test: GeneratedTest, release: str) -> Trace | None:
    """The tour as a trace: on this release's model if that can take it, or else on its own."""
    for path in saved.saved_in(loader.spec_folder() / "tours"):
        if f"test_tours_{identifier(path.name.removesuffix(saved.SUFFIX))}" != test.path.stem:
            continue
        tours = saved.read(path)
        for tour in (each for each in tours.tours if f"test_{each.name}" == test.name):
            calls, trace = None, None
            for name in dict.fromkeys([tours.release or release, release]):
                spec = _model(tours, name)
                results = list(follow(spec, tour.steps, calls))
                if len(results) == len(tour.steps):
                    calls = [result.narration.calls for result in results]
                    trace = _as_trace(tours, tour, name, spec, results)
            return trace
    return None


def _model(tours: saved.Tours, release: str) -> Spec:
    source = loader.find(tours.spec)
    declared = loader.load(source)
    if release != tours.release:
        return loader.load(source, declared.as_released(release, tours.scenario, tours.settings))
    return loader.load(source, declared.settings_for(release, tours.scenario) | tours.settings)


def _as_trace(
    tours: saved.Tours, tour: saved.Tour, release: str, spec: Spec, results: list[StepResult]
) -> Trace:
    def step(label: str, result: StepResult) -> Step:
        narration = result.narration
        return Step(
            action=saved.parse_step(label)[0] or None,
            sentences=narration.sentences,
            calls=narration.calls,
            seconds=narration.seconds,
            state=vars(itf.itf_value(result.state)),
        )

    return Trace(
        id=f"{tours.id}.{tour.name}",
        spec=tours.spec,
        release=release,
        scenario=tours.scenario,
        config=spec.values,
        property="",
        loop=None,
        steps=[step(label, result) for label, result in zip(tour.steps, results, strict=True)],
    )
