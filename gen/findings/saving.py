"""Shrinks a failing test, and saves it as a finding's reproduction."""

import json
import re
import runpy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gen.findings import installed
from gen.rig import factory
from gen.rig.errors import RigError
from gen.rig.journal import Violation
from gen.run import expectations, findings, releases
from gen.run.deployments import judging, orderings, replay, reproductions, sample, shrink
from gen.run.deployments.sample import Case
from gen.run.deployments.saved import Reproduction
from gen.run.deployments.subjects import Subject
from gen.run.hooks.selection import DEFAULT_CONNECTOR
from gen.run.record import Record
from gen.run.verdicts import Status
from model.lang.errors import UsageError, unknown
from model.run import files


def save(name: str, test: str, folder: Path | None, width: int) -> Status:
    """With no entry of that name yet, it keeps the first failure that no finding explains."""
    if not re.fullmatch(findings.NAME, name):
        raise UsageError(f"{name!r} is no name for a finding, such as load-never-ends")
    entry = next((each for each in findings.catalogue() if each.name == name), None)
    case = _find(name, test, width)
    if missing := case.subject.what_is_missing():
        raise UsageError(missing)
    try:
        new_cluster = case.subject.load()
    except RigError as error:
        raise UsageError(str(error)) from None
    first: list[Violation] = []

    def shown(other: Case, record: Record) -> list[Violation]:
        unexpected = judging.judge(other, record).unexpected
        if entry:
            is_alone = reproductions.is_shown(name, other, record) and not unexpected
            return [each for each in record.all_violations if is_alone and entry.is_shown_by(each)]
        first.extend(unexpected[: not first])
        return [each for each in unexpected if _kind(each) == _kind(first[0])]

    short = shrink.shrink(case, new_cluster, shown)
    record = replay.run(short, new_cluster)
    if not (violations := shown(short, record)):
        what = f"show {name} alone" if entry else "fail in a new way"
        print(f"{test} does not {what}, or not every time", *record.all_violations, sep="\n")
        return Status.NOT_SHOWN
    folder = folder or (entry.folder if entry else _folder_of(case.subject))
    saved = Reproduction(case.subject.name, short.deployment, short.ordering.steps)
    files.write_all(folder, {f"{name}.json": saved.dumps()})
    print(f"wrote {folder / name}.json", violations[0], *shrink.as_test(short), sep="\n")
    if not entry:
        print(
            f"\nFor {folder / 'findings.toml'}, to be completed:",
            *_entry(name, short, violations[0]),
            sep="\n",
        )
    return Status.SHOWN_RIGHT


def _kind(violation: Violation) -> tuple[str, str]:
    return violation.property, violation.component


def _find(name: str, test: str, width: int) -> Case:
    file, _, function = test.partition("::")
    if not (function and (path := Path(file)).is_file()):
        raise UsageError(f"{test} is not FILE::TEST, with a file that exists")
    subjects = installed.by_name()
    if "[" not in function:
        return _written_by_hand(name, path, function, subjects)
    tests = expectations.read_folder(path.parent)
    for subject in (each for each in subjects.values() if f"[{each.name}-" in function):
        before = replace(subject)  # A finding's entry changes the sample.
        vars(before)["findings"] = [each for each in subject.findings if each.name != name]
        for case in (c for each in (subject, before) for c in sample.of(each, tests, width).cases):
            if case.id == f"{path.name}::{function}":
                return replace(case, subject=subject)
    raise UsageError(f"the sample has no {test}; give the test that its failure printed")


def _written_by_hand(name: str, path: Path, test: str, subjects: dict[str, Subject]) -> Case:
    module = runpy.run_path(str(path))
    if not callable(function := module.get(test)):
        raise UsageError(f"{path} has no {test}")
    of_module = module.get("pytestmark", [])
    marks = [
        *getattr(function, "pytestmark", []),
        *(of_module if type(of_module) is list else [of_module]),
    ]
    subject = next((m.args[0] for m in marks if m.name == "connector"), DEFAULT_CONNECTOR)
    if subject not in subjects:
        raise UsageError(unknown("connector", subject, subjects))
    deployment, steps = orderings.listed(function)
    if not deployment:
        raise UsageError(f"{test} sets no cluster.deployment")
    return reproductions.as_case(Reproduction(subject, deployment, steps), subjects[subject], name)


def _folder_of(subject: Subject) -> Path:
    entry = subject.target and factory.entry_of(subject.target.config)
    name = (entry and entry.spec) or subject.aliases[0]
    return releases.SPEC_FOLDER / "connectors" / name.replace("-", "_")


def _entry(name: str, case: Case, violation: Violation) -> Iterator[str]:
    deployment, target = case.deployment, case.subject.target
    values = deployment.changes
    values |= values.pop("options", {})
    if deployment.fault:
        values["fault"] = f"{deployment.fault[0]} {deployment.fault[2]}"
    needs = (f"{k} = {json.dumps([v] if type(v) is tuple else v)}" for k, v in values.items())
    yield "[[deployment_finding]]"
    yield f'name = "{name}"'
    yield f'connector = "{target.name if target else case.subject.name}"'
    yield 'summary = ""'
    yield f'breaks = {{ {violation.property} = "{violation.component}" }}'
    yield f"message = {json.dumps(violation.detail)}"
    yield f"needs = {{ {', '.join(needs)} }}"
