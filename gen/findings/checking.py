"""Runs a finding's reproduction on the installed vLLM, and again with its patch."""

import functools
import importlib
import logging
import tempfile
from collections.abc import Sequence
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
    statuses = set()
    for finding in (known[name] for name in names or known):
        saved = read(finding)
        if not (subject := subjects.get(saved.subject)):
            status, text = Status.NOT_SHOWN, f"this vLLM has no {saved.subject}"
        elif missing := installed.what_is_missing(subject):
            status, text = Status.NOT_SHOWN, missing
        elif finding not in subject.findings:
            status, text = Status.SHOWN_RIGHT, f"it is not listed for {subject.release}"
        else:
            status, text = _check(finding, reproductions.as_case(saved, subject, finding.name))
        statuses.add(status)
        print(f"{finding.name}: {text}", flush=True)
    return (
        Status.SHOWN_WRONG if Status.SHOWN_WRONG in statuses else max(statuses, default=Status(3))
    )


def _check(finding: DeploymentFinding, case: Case) -> tuple[Status, str]:
    stock = _in_a_fork(finding.name, case, None)
    if stock.outcome is not Outcome.REPRODUCED:
        return _status(stock), f"it does not show as listed: {stock.detail}"
    patches = [finding.patch, *(each.patch for each in catalogue() if each.name == finding.cause)]
    if not (patch := next(filter(Path.exists, patches), None)):
        is_needed = finding.status == "open" and not finding.cause
        return Status.NOT_SHOWN if is_needed else Status.SHOWN_RIGHT, "it shows, and has no patch"
    patched = _in_a_fork(finding.name, case, patch)
    if patched.looks_fixed:
        return Status.SHOWN_RIGHT, "it shows, and its patch cures it"
    return _status(patched), f"with its patch, {patched.detail or 'it still shows'}"


def _status(verdict: Verdict) -> Status:
    return Status.NOT_SHOWN if verdict.outcome is Outcome.ERROR else Status.SHOWN_WRONG


def _in_a_fork(name: str, case: Case, patch: Path | None) -> Verdict:
    def run(_: object) -> Verdict:
        logging.disable()
        tempfile.tempdir = folder  # A fork cleans nothing up.
        if patch:
            patching.apply(patch, Path(folder, "patched"))
        try:
            return reproductions.run(name, case, case.subject.load())[1]
        except RigError as error:
            return Verdict(Outcome.ERROR, str(error))

    with tempfile.TemporaryDirectory(prefix="kvspec-") as folder:
        return pool.run_tasks([pool.Task(run, functools.partial(Verdict, Outcome.ERROR))], 1)[0]
