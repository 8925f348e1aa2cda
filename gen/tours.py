"""Renders saved tours: for each scenario a pytest file, and beside it what the model expects."""

import functools
from collections.abc import Sequence
from pathlib import Path

from gen import expectations
from gen.expectations import Played
from gen.render import Test, render_file
from gen.rig import contract, lockstep
from gen.script import script_of
from gen.source_text import identifier
from model import loader, pool
from model.catalogue import read_findings
from model.declarations import Spec
from model.errors import UsageError, unknown
from model.tours import saved
from model.tours.following import follow
from model.traces import Step


def render_tours(folder: Path, sources: Sequence[loader.Source]) -> dict[str, str]:
    def killed(reason: str) -> dict[str, str]:
        raise UsageError(f"cannot replay the tours: {reason}")

    tasks = [
        pool.Task(functools.partial(_scenario, path, sources), killed)
        for path in saved.saved_in(folder)
    ]
    files: dict[str, str] = {}
    for rendered in pool.run_tasks(tasks, pool.default_size()):
        if twice := sorted(rendered.keys() & files.keys()):
            raise UsageError(f"{folder} has two files of tours that would both be {twice[-1]}")
        files |= rendered
    return files


def _scenario(path: Path, sources: Sequence[loader.Source], _: object) -> dict[str, str]:
    tours, by_name = saved.read(path), {each.name: each for each in sources}
    if tours.spec not in by_name:
        raise UsageError(f"only bundled specs have a rig: {unknown('spec', tours.spec, by_name)}")
    source = by_name[tours.spec]
    declared = loader.load(source)
    is_compared = source.name != contract.NAME  # No model knows when an arbitrary connector acts.
    if is_compared and not declared.views:
        raise UsageError(f"{tours.spec} needs a @view for its tours to be compared with")
    if tours.release not in declared.releases or tours.scenario not in (None, *declared.scenarios):
        raise _stale(path, "its release or its scenario is gone")
    scenario = declared.scenarios[tours.scenario] if tours.scenario else None
    settings = {**declared.releases[tours.release], **(scenario.settings if scenario else {})}
    home = loader.load(source, settings | tours.settings)
    played = [_play(path, home, tour) for tour in tours.tours]
    tests = [Test(f"test_{p.tour.name}", "Covers:", p.script, goals=p.tour.goals) for p in played]
    stem = f"test_tours_{identifier(tours.id)}"
    about = f"Scenario {tours.scenario}: {scenario.meaning}." if scenario else ""
    if not is_compared:
        return {f"{stem}.py": render_file(tours.spec, list(declared.releases), tests, [about])}
    releases = expectations.models(source, declared, tours)
    return {
        f"{stem}.py": render_file(
            tours.spec,
            list(releases),
            tests,
            header=[
                about,
                f"The comments tell what happens in the model of {tours.release}.",
                f"After each step the rig compares with {stem}{lockstep.SUFFIX}.",
            ],
            unavoidable=_unavoidable(source, declared, list(releases)),
        ),
        stem + lockstep.SUFFIX: expectations.dumps(releases, played),
    }


def _stale(path: Path, why: str) -> UsageError:
    return UsageError(f"{path} is stale, as {why}: `model.check --tours` chooses new tours")


def _play(path: Path, spec: Spec, tour: saved.Tour) -> Played:
    told = [stop.narration for stop in follow(spec, tour.steps)]
    if len(told) < len(tour.steps):
        raise _stale(path, f"{tour.name} cannot take {tour.steps[len(told)]}")
    steps = [Step(action=None, remarks=each.remarks, calls=each.calls, state={}) for each in told]
    return Played(tour, [each.calls for each in told], script_of(f"tour {tour.name}", steps))


def _unavoidable(
    source: loader.Source, spec: Spec, releases: list[str]
) -> dict[str, list[tuple[str, str, str]]]:
    """By release, what the findings that no assumption hides break: name, property, component."""
    findings = [
        each
        for each in read_findings(source.folder)
        if each.spec == source.name
        and not any(spec.parameters[name].is_assumption for name in each.set)
    ]
    found = {
        release: [
            (each.name, prop, (each.breaks | each.also)[prop])
            for each in findings
            for prop in each.breaks_on(release)
        ]
        for release in releases
    }
    return {release: broken for release, broken in found.items() if broken}
