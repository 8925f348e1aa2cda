"""Finds a failure, and writes it out as an ordinary test."""

from pathlib import Path

from gen.fuzz.machine import Campaign
from gen.fuzz.shrink import Failure
from gen.render.tests import conftest, render_test
from gen.rig.journal import PropertyViolation
from model.lang.naming import identifier
from model.run import files


def find(campaign: Campaign, seed: int, examples: int) -> Failure | None:
    try:
        campaign.run(seed, examples)
    except PropertyViolation as error:
        assert campaign.last is not None
        return Failure(campaign.last, error.violations)
    return None


def write_test(folder: Path, name: str, failure: Failure) -> Path:
    broken, component = failure.kind
    summary = f"A random run that breaks {broken} in the {component}."
    path = folder / f"test_{identifier(f'{broken} {name}')}.py"
    world = failure.world
    source = render_test(world.spec, name, summary, world.calls, world.cluster.lease_seconds)
    texts = {path.name: source}
    if not (folder / "conftest.py").exists():
        texts["conftest.py"] = conftest()
    files.write_all(folder, texts)
    return path
