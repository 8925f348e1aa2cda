"""spec/releases.toml is the only list of releases."""

import re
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
    shutil.copytree(
        loader.spec_folder(), folder, ignore=shutil.ignore_patterns("*.json", "__pycache__")
    )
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


ROWS, MULTI = "releases.toml", "connectors/multi/connector.toml"
LMCACHE = "connectors/lmcache_mp/connector.toml"
ROW = '"0.34.0" = { in_sample = false }'


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (MULTI, "since", "sinse", "sinse: Unexpected keyword"),
        (MULTI, "since", "# since", "either `since` or `distribution`"),
        (MULTI, '"0.29.0"', '"0.28.0"', "no release '0.28.0' of vLLM"),
        (MULTI, '"0.29.0"', '"ascend-0.13.0"', "no release 'ascend-0.13.0' of vLLM"),
        (MULTI, '"0.29.0"', "0.29.0", "at line 1"),
        (MULTI, "modules = ", 'modules = "vllm" #', "modules: Input should be a valid list"),
        (LMCACHE, '"lmcache"', '"LMCache"', "no row of releases.toml names 'LMCache'"),
        (ROWS, "[releases]", "[release]", "releases: Field required"),
        (ROWS, "exclude =", "excluded =", "environment: exclude: Field required"),
        (ROWS, ROW, '"0.34.0" = { lmchache = "0.4.6" }', "unknown key 'lmchache'"),
        (ROWS, ROW, '"0.34.0" = { lmcache = 0.4 }', "lmcache: Input should be a valid string"),
        (ROWS, ROW, "0.34.0 = {}", "name needs quotes"),
        (ROWS, ROW, '"nightly" = {}', "Invalid version: 'nightly'"),
        (ROWS, ROW, f'{ROW}\n"0.33.1" = {{}}', "'0.33.1': it must come before '0.34.0'"),
        (ROWS, "[environment]", '"9.0" = { lmcache = "0.4.6" }\n[environment]', "later lmcache"),
        (ROWS, 'vllm = "0.33.0"', 'vllm = "0.33"', "names an earlier row"),
    ],
)
def test_a_mistake_in_a_table_is_named(copy, file, old, new, message):
    text = (copy / file).read_text()
    assert old in text
    (copy / file).write_text(text.replace(old, new, 1))
    with pytest.raises(releases.TableError, match=f"{file}: .*{re.escape(message)}"):
        releases.table()


def test_a_connector_without_its_file_is_not_left_out(copy):
    (copy / MULTI).unlink()
    with pytest.raises(releases.TableError, match=f"{MULTI}: No such file"):
        releases.table()


def test_the_checker_names_the_file_that_it_cannot_read(copy):
    (copy / MULTI).write_text('sinse = "0.29.0"')
    with pytest.raises(SpecError, match=f"{MULTI} has no 'since' or 'distribution'"):
        loader.load(loader.find("multi"))


def test_the_checker_refuses_a_row_out_of_order(copy):
    (copy / ROWS).write_text((copy / ROWS).read_text().replace(ROW, f'{ROW}\n"0.33.1" = {{}}'))
    with pytest.raises(SpecError, match=r"'0.33.1' must come before '0.34.0'"):
        loader.load(loader.find("multi"))


def test_a_switch_needs_a_bound(copy):
    path = copy / "vllm" / "switches.py"
    path.write_text(path.read_text() + 'switch("NEW", "a new behaviour")\n')
    with pytest.raises(SpecError, match="switch NEW needs `since` or `until`"):
        loader.load(loader.find("contract"))


def test_the_vllm_extra_pins_the_newest_release():
    project = tomllib.loads((loader.spec_folder().parent / "pyproject.toml").read_text())["project"]
    assert f"vllm=={NEWEST}" in project["optional-dependencies"]["vllm"], "run `make generate`"
