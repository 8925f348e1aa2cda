"""spec/releases.toml is the only list of releases."""

import shutil
import sys
import tomllib

import pytest

from gen.run import releases
from model.lang import loader
from model.lang.errors import SpecError
from model.run.catalogue import read_findings

NEWEST, NEXT = releases.table().newest, "9.0.0"


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """A copy of the specs, which the loader and the table then read."""
    folder = tmp_path / "spec"
    shutil.copytree(loader.spec_folder(), folder, ignore=shutil.ignore_patterns("*.json", "*.pyc"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "spec")
    monkeypatch.setattr(releases, "SPEC_FOLDER", folder)
    releases.table.cache_clear()
    yield folder
    releases.table.cache_clear()


def test_an_unchanged_release_is_one_row(copy):
    path = copy / "releases.toml"
    (row,) = (line for line in path.read_text().splitlines() if line.startswith(f'"{NEWEST}"'))
    path.write_text(path.read_text().replace(row, f"{row}\n{row.replace(NEWEST, NEXT, 1)}"))
    tested = releases.table().releases
    assert releases.table().newest == NEXT
    assert tested[NEXT].connectors == tested[NEWEST].connectors != []
    for connector in tested[NEXT].connectors:
        source = loader.find(connector.name)
        spec = loader.load(source)
        assert spec.releases[NEXT] == spec.releases[NEWEST]
        assert all(each.runs_on(NEXT) == each.runs_on(NEWEST) for each in spec.scenarios.values())
        for finding in read_findings(source):
            assert finding.breaks_on(NEXT) == finding.breaks_on(NEWEST)
            assert finding.not_applicable.get(NEXT) == finding.not_applicable.get(NEWEST)


def test_a_misspelt_bound_is_refused(copy):
    path = copy / "vllm" / "switches.py"
    path.write_text(path.read_text() + 'switch("NEW", "a new behaviour", since="0.35")\n')
    with pytest.raises(SpecError, match=r"release '0.35' is not in spec/releases.toml"):
        loader.load(loader.find("contract"))


def test_the_vllm_extra_pins_the_newest_release():
    project = tomllib.loads((loader.spec_folder().parent / "pyproject.toml").read_text())["project"]
    assert f"vllm=={NEWEST}" in project["optional-dependencies"]["vllm"], "run `make generate`"
