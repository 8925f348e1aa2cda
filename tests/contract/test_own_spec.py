"""The example of docs/own-spec.md, on a connector that --kv-transfer-config names."""

import re
from pathlib import Path

import pytest

from gen.__main__ import main
from gen.rig.contract import target
from model import check

PAGE = (Path(__file__).parents[2] / "docs" / "own-spec.md").read_text()
SPEC, FINDINGS = (re.search(rf"(?s)```{kind}\n(.*?)```", PAGE)[1] for kind in ("python", "toml"))
LEAKY = {"kv_connector": "AbortReleasesPeer", "kv_connector_module_path": "tests.contract.broken"}


@pytest.mark.parametrize(
    ("config", "outcome"), [(LEAKY, "*1 xfailed*"), (target.TUTORIAL, "*looks fixed*")]
)
def test_its_finding_shows_only_on_a_connector_that_has_it(run, config, outcome):
    spec = SPEC.replace('drive("start")', 'drive("start", pair=True)')
    Path("abort.py").write_text(spec.replace('drive("warm_up")', "pass"))
    Path("findings.toml").write_text(FINDINGS)
    assert check.main(["abort.py", "--jobs=1", "--out=traces"]) == 0
    assert main(["abort.py", "--connector=contract", "--traces=traces", "--out=."]) == 0
    adapter = f"--kv-adapter={target.TUTORIAL_ADAPTER}"
    run(config, adapter, "--kv-timeout=0.5", "--kv-neighbours=12").stdout.fnmatch_lines([outcome])
