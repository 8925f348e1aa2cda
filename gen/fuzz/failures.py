"""Tells a failing run from those before it, shrinks it, and writes it out as an ordinary test."""

import re
from pathlib import Path

from gen.fuzz.machine import Campaign, Run
from gen.render.tests import conftest
from gen.rig.journal import Violation
from gen.run.deployments import judging, shrink
from gen.run.deployments.sample import Case
from gen.run.record import Record
from model.lang.naming import identifier
from model.run import files

Kind = tuple[str, str, str]  # a property, its component, and the message's words


def kind_of(run: Run) -> Kind:
    error = Violation("", "the rig", None, str(run.verdict.detail))
    first = [*run.verdict.unexpected, error][0]
    words = re.sub(r"<[^>]*>|\[[^]]*]|\b[a-h]\b|\w*\d\w*", "", first.detail)
    return first.property, first.component, " ".join(re.findall(r"\w{2,}", words))


def shrunk(campaign: Campaign, run: Run, seconds: float = shrink.MOST_SECONDS) -> Case | None:
    """None if it does not fail again. One that meets a known finding instead does not count."""

    def still_fails(case: Case, record: Record) -> bool:
        unexpected = judging.judge(case, record).unexpected
        return kind_of(run)[:2] in [(each.property, each.component) for each in unexpected]

    case = shrink.shrink(run.case, campaign.new_cluster, still_fails, seconds)
    return None if case is run.case else case


def write_test(folder: Path, name: str, case: Case) -> Path:
    path = folder / f"test_{identifier(name)}.py"
    texts = {path.name: "\n".join([*shrink.as_test(case), ""])}
    if not (folder / "conftest.py").exists():
        texts["conftest.py"] = conftest()
    files.write_all(folder, texts)
    return path
