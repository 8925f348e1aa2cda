"""Runs a finding's reproduction on the installed vLLM, and again with its patch."""

import functools
import importlib
import logging
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from gen.findings import installed, patching
from gen.rig import environment
from gen.rig.errors import RigError
from gen.run.deployments import reproductions
from gen.run.deployments.sample import Case
from gen.run.deployments.saved import read
from gen.run.findings import DeploymentFinding, catalogue
from gen.run.verdicts import Outcome, Status, Verdict
from model.lang.errors import UsageError, unknown
from model.run import pool


def check(names: Sequence[str]) -> Status:
    known, subjects = {each.name: each for each in catalogue()}, installed.by_name()
    for name in names:
        if name not in known:
            raise UsageError(unknown("finding", name, known))
    environment.prepare()
    importlib.import_module("torch")  # Once for all the forks.
    statuses, cases = set(), {}

    def report(name: str, status: Status, text: str) -> None:
        statuses.add(status)
        print(f"{name}: {text}", flush=True)

    for name in names or known:
        saved = read(known[name])
        if not (subject := subjects.get(saved.subject)):
            report(name, Status.NOT_SHOWN, f"this vLLM has no {saved.subject}")
        elif missing := subject.what_is_missing():
            report(name, Status.NOT_SHOWN, missing)
        elif known[name] not in subject.findings:
            report(name, Status.SHOWN_RIGHT, f"it is not listed for {subject.release}")
        else:
            cases[name] = reproductions.as_case(saved, subject, name)
    for (name, case), stock in zip(cases.items(), _in_a_fork(cases, None), strict=True):
        report(name, *_check(known[name], case, stock))
    if Status.SHOWN_WRONG in statuses:
        return Status.SHOWN_WRONG
    return max(statuses, default=Status.NOT_SHOWN)


def _check(finding: DeploymentFinding, case: Case, stock: Verdict) -> tuple[Status, str]:
    if stock.outcome is not Outcome.REPRODUCED:
        return _status(stock), f"it does not show as listed: {stock.detail}"
    patches = [finding.patch, *(each.patch for each in catalogue() if each.name == finding.cause)]
    if not (patch := next(filter(Path.exists, patches), None)):
        is_needed = finding.status == "open" and not finding.cause
        return Status.NOT_SHOWN if is_needed else Status.SHOWN_RIGHT, "it shows, and has no patch"
    (patched,) = _in_a_fork({finding.name: case}, patch)
    if patched.looks_fixed:
        return Status.SHOWN_RIGHT, "it shows, and its patch cures it"
    return _status(patched), f"with its patch, {patched.detail or 'it still shows'}"


def _status(verdict: Verdict) -> Status:
    return Status.NOT_SHOWN if verdict.outcome is Outcome.ERROR else Status.SHOWN_WRONG


def _in_a_fork(cases: Mapping[str, Case], patch: Path | None) -> list[Verdict]:
    """`cases` are by finding. They share the fork, which imports vLLM once."""

    def run(name: str, case: Case, _: object) -> Verdict:
        logging.disable()
        tempfile.tempdir = folder  # A fork cleans nothing up.
        if patch:
            patching.apply(patch, Path(folder, "patched"))
        try:
            return reproductions.run(name, case, case.subject.load())[1]
        except RigError as error:
            return Verdict(Outcome.ERROR, str(error))

    with tempfile.TemporaryDirectory(prefix="kvspec-") as folder:
        killed = functools.partial(Verdict, Outcome.ERROR)
        tasks = [pool.Task(functools.partial(run, *each), killed) for each in cases.items()]
        return pool.run_tasks(tasks, 1)
