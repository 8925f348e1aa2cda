"""Runs a finding's reproduction on the installed vLLM, and again with its patch."""

import functools
import importlib
import logging
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gen.findings import installed, patching
from gen.rig import environment, loading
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
    runs = [functools.partial(_run, *each) for each in cases.items()]
    common, *verdicts = _in_a_fork(_import_vllm, *runs) if runs else [set()]
    stock = dict(zip(cases, verdicts, strict=True))

    def can_share_the_import(name: str) -> bool:
        patch = _patch_of(known[name])
        changed = patching.modules_of(patch) if patch else {}
        return isinstance(common, set) and common.isdisjoint(changed)

    for name in sorted(cases, key=can_share_the_import):
        if can_share_the_import(name):
            _import_vllm()
        report(name, *_check(known[name], cases[name], stock[name]))
    if Status.SHOWN_WRONG in statuses:
        return Status.SHOWN_WRONG
    return max(statuses, default=Status.NOT_SHOWN)


def _check(finding: DeploymentFinding, case: Case, stock: Verdict) -> tuple[Status, str]:
    if stock.outcome is not Outcome.REPRODUCED:
        return _status(stock), f"it does not show as listed: {stock.detail}"
    if not (patch := _patch_of(finding)):
        is_needed = finding.status == "open" and not finding.cause
        return Status.NOT_SHOWN if is_needed else Status.SHOWN_RIGHT, "it shows, and has no patch"
    (patched,) = _in_a_fork(functools.partial(_run, finding.name, case, patch))
    if patched.looks_fixed:
        return Status.SHOWN_RIGHT, "it shows, and its patch cures it"
    return _status(patched), f"with its patch, {patched.detail or 'it still shows'}"


def _status(verdict: Verdict) -> Status:
    return Status.NOT_SHOWN if verdict.outcome is Outcome.ERROR else Status.SHOWN_WRONG


def _patch_of(finding: DeploymentFinding) -> Path | None:
    patches = [finding.patch, *(each.patch for each in catalogue() if each.name == finding.cause)]
    return next(filter(Path.exists, patches), None)


def _import_vllm() -> set[str]:
    """Returns the modules that are then loaded."""
    logging.disable()
    try:
        loading.import_vllm()
    finally:
        logging.disable(logging.NOTSET)
    return set(sys.modules)


def _run(name: str, case: Case, patch: Path | None = None) -> Verdict:
    if patch:
        patching.apply(patch, Path(tempfile.gettempdir(), "patched"))
    try:
        return reproductions.run(name, case, case.subject.load())[1]
    except RigError as error:
        return Verdict(Outcome.ERROR, str(error))


def _in_a_fork(*calls: Callable[[], Any]) -> list[Any]:
    """They share the fork, which imports vLLM once. One that is killed gives a Verdict."""

    def run(call: Callable[[], Any], _: object) -> Any:
        logging.disable()
        tempfile.tempdir = folder  # A fork cleans nothing up.
        return call()

    with tempfile.TemporaryDirectory(prefix="kvspec-") as folder:
        killed = functools.partial(Verdict, Outcome.ERROR)
        return pool.run_tasks([pool.Task(functools.partial(run, e), killed) for e in calls], 1)
