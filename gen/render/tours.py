"""Renders saved tours: for each scenario a pytest file, and beside it what the model expects."""

import functools
from collections.abc import Sequence
from pathlib import Path

from gen.render import expectations
from gen.render.expectations import Played
from gen.render.script import script_of
from gen.render.subjects import Subject, named
from gen.render.tests import Test, render_each, render_files
from gen.rig import contract
from model.lang import loader, reference
from model.lang.declarations import Spec
from model.lang.errors import UsageError
from model.lang.naming import identifier
from model.run.catalogue import assumptions_of
from model.tours import saved
from model.tours.following import follow
from model.traces.itf import Step

_IN_LOCKSTEP = (
    "After each step the code is compared with its release's model."
    " The comments describe the release that the tours were chosen on."
)
_NO_VIEW = "The spec has no @view, so only the monitors judge these tours."


def render_tours(folder: Path, subjects: Sequence[Subject]) -> dict[str, str]:
    parts = [functools.partial(_scenario, path, subjects) for path in saved.saved_in(folder)]
    return render_each(parts, folder, "tours")


def _scenario(path: Path, subjects: Sequence[Subject], _: object) -> dict[str, str]:
    tours = saved.read(path)
    subject = named(tours.spec, subjects, path)
    source, connector = subject.source, subject.connector
    declared, all_releases = subject.declared, subject.releases
    is_compared = connector != contract.NAME  # No model knows when an arbitrary connector acts.
    if is_compared and not declared.views and subject.is_bundled:
        raise UsageError(f"{tours.spec} needs a @view for its tours to be compared with")
    if not declared.has(tours.release, tours.scenario):
        raise _stale(path, "its release or its scenario is gone")
    scenario = declared.scenarios[tours.scenario] if tours.scenario else None
    settings = declared.settings_for(tours.release, tours.scenario) | tours.settings
    home = loader.load(source, settings)

    def play(tour: saved.Tour) -> Played:
        try:
            return _play(path, home, tour)
        except UsageError:
            if not subject.is_bundled:
                raise
        # Another kvspec's assumptions may have allowed a step that these exclude. The test keeps
        # every step, and ends early on each release whose model cannot take one.
        lifted = settings | dict.fromkeys(assumptions_of(home), False)
        return _play(path, loader.load(source, lifted), tour)

    played = list(map(play, tours.tours))
    header = [f"Scenario {tours.scenario}: {scenario.meaning}."] if scenario else []
    releases = declared.toured_on(tours.scenario) if tours.release else all_releases
    expected: list[dict[str, object]] = [{} for _ in played]
    unavoidable = {}
    if is_compared and declared.views:
        models = dict.fromkeys(releases, home)
        if tours.release:
            models = expectations.models(source, declared, tours)
        expected = expectations.in_lockstep(models, played)
        unavoidable = _unavoidable(subject, models)
        header.append(_IN_LOCKSTEP)
    elif is_compared:
        header.append(_NO_VIEW)
    tests = [
        Test(f"test_{each.tour.name}", "Covers:", each.script, None, entry, each.tour.goals)
        for each, entry in zip(played, expected, strict=True)
    ]
    stem, origin = f"test_tours_{identifier(tours.id)}", "`python -m gen` from the checker's tours"
    return render_files(stem, connector, releases, tests, origin, header, unavoidable)


def _stale(path: Path, why: str) -> UsageError:
    return UsageError(f"{path} is stale, as {why}: `model.check --tours` chooses new tours")


def _play(path: Path, spec: Spec, tour: saved.Tour) -> Played:
    said = []
    for result in follow(spec, tour.steps):
        if broken := reference.broken_invariant(spec, result.state):
            raise _stale(path, f"{tour.name} breaks {broken}")
        said.append(result.narration)
    if len(said) < len(tour.steps):
        raise _stale(path, f"{tour.name} cannot take {tour.steps[len(said)]}")
    steps = [
        Step(
            action=None, sentences=each.sentences, calls=each.calls, seconds=each.seconds, state={}
        )
        for each in said
    ]
    return Played(tour, [each.calls for each in said], script_of(f"tour {tour.name}", steps))


def _unavoidable(
    subject: Subject, models: dict[str, Spec]
) -> dict[str, list[tuple[str, str, str, str]]]:
    """By release, the findings that no assumption hides: name, property, component, message.

    One that needs a mechanism which the tours lack counts only if its message tells it apart.
    """
    findings = [
        each for each in subject.findings.values() if each.releases or each.status != "fixed"
    ]
    found = {
        release: [
            (each.name, prop, (each.breaks | each.also)[prop], each.message)
            for each in findings
            if release not in each.not_applicable and not each.assumptions(spec)
            if each.message or each.is_exposed_by(spec)
            for prop in each.breaks_on(release)
        ]
        for release, spec in models.items()
    }
    return {release: broken for release, broken in found.items() if broken}
