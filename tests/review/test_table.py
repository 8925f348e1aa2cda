"""What must keep in step with each connector.toml."""

import importlib.util
from pathlib import Path

import pytest

from gen.run import workspace
from gen.run.releases import table


def test_the_workflow_has_what_mooncake_needs():
    text = (workspace.ROOT / "docs" / "workflows" / "review.yml").read_text()
    mooncake = table().connectors["mooncake"]
    needed = [*mooncake.install, *mooncake.libraries.values(), "- vllm/**"]
    assert [each for each in needed if each not in text] == []


@pytest.mark.parametrize(
    "connector",
    [each for each in table().releases[table().newest].connectors if each.modules],
    ids=lambda c: c.name,
)
def test_a_connectors_modules_are_in_vllm(connector):
    root = Path(importlib.util.find_spec("vllm").origin).parents[1]
    paths = [root.joinpath(*name.split(".")) for name in connector.modules]
    assert all(path.is_dir() or path.with_suffix(".py").is_file() for path in paths)
