"""The example of docs/own-spec.md, as far as its tests' text. tests/installed runs them."""

import ast
import json
import re
from pathlib import Path

import pytest

from gen.__main__ import main
from gen.run import expectations
from gen.run.releases import table
from model import check
from model.lang import loader
from model.lang.errors import UsageError

PAGE = (loader.spec_folder().parent / "docs" / "own-spec.md").read_text()
SPEC, FINDINGS = (re.search(rf"(?s)```{kind}\n(.*?)```", PAGE)[1] for kind in ("python", "toml"))
AWKWARD = (
    'x"""\'\n\r\traise SystemExit # \\ \x0c\x00\u2028\u202e {{ 1 + 1 }} \U0001f600 encoding: no'
)
SAVED = ["--traces", "traces", "--tours", "tours", "--out", "out"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def generate(spec=SPEC, findings=FINDINGS, *, name="abort", connector="nixl-pull", options=()):
    Path(f"{name}.py").write_text(spec)
    if findings:
        Path("findings.toml").write_text(findings)
    check.main([f"{name}.py", "--jobs=1", "--out", "traces", "--tours", "tours", *options])
    assert main([f"{name}.py", "--connector", connector, *SAVED]) == 0
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def expected(name, test="test_cold_abort"):
    return expectations.read(Path("out", name))[test]


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("is Phase.aborted and not WARM", "is Phase.aborted and False", "no longer takes|breaks"),
        ('drive("router.abort", "a")', 'drive("decode.abort", "a")', "no longer takes abort"),
        ("require(s.phase is Phase.queued)", "require(False)", "no longer takes abort"),
        ("not s.pinned)", "s.phase is Phase.over)", "no longer breaks FreedWithoutTimeout"),
    ],
)
def test_a_trace_from_before_an_edit_is_refused_and_the_old_tests_stay(old, new, why):
    before = generate()
    assert old in SPEC
    Path("abort.py").write_text(SPEC.replace(old, new))
    with pytest.raises(UsageError, match=f"trace cold-abort is stale.*({why})"):
        main(["abort.py", "--connector", "nixl-pull", *SAVED])
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == before


def test_a_tour_that_now_breaks_an_invariant_is_refused():
    generate(findings=None)
    Path("abort.py").write_text(
        f"{SPEC}from model import invariant\n@invariant\ndef Unpinned(s): return not s.pinned\n"
    )
    with pytest.raises(UsageError, match=r"is stale, as .* breaks Unpinned"):
        main(["abort.py", "--connector", "nixl-pull", *SAVED])


def test_a_trace_outlives_an_edit_that_changes_none_of_its_calls():
    generate()
    edited = SPEC.replace("def abort(", "def leave(").replace("pinned", "is_held")
    Path("abort.py").write_text(edited)
    assert main(["abort.py", "--connector", "nixl-pull", "--traces=traces", "--out=other"]) == 0


def test_a_finding_without_releases_is_expected_on_all_of_the_connectors():
    generate(connector="multi")
    test = expected("test_abort.py")
    assert (test.connector, test.releases) == ("multi", list(table().releases_of("multi")))
    assert list(test.shows_on) == test.releases
    assert test.on("0.35.0").must_break == {"FreedWithoutTimeout": ("prefill scheduler", None)}


def test_without_a_catalogue_a_violation_is_an_ordinary_test():
    source = generate(findings=None, options=["--set=WARM=false"])["test_abort.py"]
    assert b'cluster.router.abort("a")' in source and b"mark.finding" not in source


def test_a_spec_that_holds_has_only_tours():
    files = generate(findings=None)
    assert files.keys() == {"conftest.py", "test_tours_abort.py", "test_tours_abort.expected.json"}
    assert b"no @view" in files["test_tours_abort.py"]


def test_a_view_is_compared_though_the_spec_has_no_releases():
    spec = SPEC + "from model import view\nview(lambda s: {'pinned': s.pinned})\n"
    generate(spec)
    tours = expectations.read(Path("out/test_tours_abort.py")).values()
    assert tours and all(tour.on("0.35.0").steps for tour in tours)


def test_a_rule_of_ones_own_is_an_ordinary_test():
    findings = FINDINGS.replace('"open"', '"rule"')
    spec = SPEC.replace('drive("warm_up")', "pass")
    source = generate(spec, findings, connector="contract")["test_abort.py"]
    assert b"@pytest.mark" not in source and not expected("test_abort.py").finding


@pytest.mark.parametrize(("window", "is_known"), [("AbortBeforeHandshake", True), ("Mine", False)])
def test_only_a_window_that_the_rig_has_is_asserted(window, is_known):
    spec = f"{SPEC}from model import sometimes\n@sometimes\ndef {window}(s):\n"
    spec += "    return s.phase is Phase.aborted\n"
    source = generate(spec, f'{FINDINGS}window = "{window}"\n')["test_abort.py"].decode()
    assert (f'assert_window("{window}")' in source) == is_known
    assert (f"no window {window}" in " ".join(source.split())) != is_known


def test_awkward_text_stays_text():
    name, long = 'my "spec" é', AWKWARD * 4
    spec = SPEC.replace('"a"', repr(AWKWARD)).replace('"has P free a\'s block"', repr(AWKWARD))
    spec = spec.replace('"goes idle without releasing a"', repr(AWKWARD))
    spec += "from model import release, scenario\nrelease('0.34.0')\nrelease('0.35.0')\n"
    spec += f"scenario('encoding=no', {AWKWARD!r})\n"

    def toml(text):
        return json.dumps(text, ensure_ascii=False)

    findings = FINDINGS.replace('"abort"', toml(name)).replace('"prefill scheduler"', toml(AWKWARD))
    findings = re.sub("summary = .*", lambda _: f"summary = {toml(AWKWARD)}", findings)
    findings += f'not_applicable = [{{ until = "0.35.0", reason = {toml(long)} }}]\n'
    files = generate(spec, findings, name=name)
    sources = [text for name, text in files.items() if re.fullmatch(r"test_.*\.py", name)]
    assert len(sources) == 2
    for source in sources:
        nodes = list(ast.walk(ast.parse(source)))
        assert AWKWARD in [node.value for node in nodes if isinstance(node, ast.Constant)]
        assert not any(isinstance(node, ast.Raise) for node in nodes)
        assert source.decode().replace("\n", "").isprintable()
    test = expected("test_my_spec_.py")
    assert (test.not_applicable, test.breaks) == (
        {"0.34.0": long},
        {"FreedWithoutTimeout": [AWKWARD, None]},
    )


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('"prefill.step"', '"prefil.step"', "test_cold_abort: .*did you mean 'prefill.step'"),
        # Only the tours warm up.
        ('"warm_up"', '"warm_up", name="a"', "test_tours_abort.*takes no keyword 'name'"),
    ],
)
def test_a_misspelt_step_is_refused_and_nothing_is_written(right, wrong, message):
    with pytest.raises(UsageError, match=message):
        generate(SPEC.replace(right, wrong))
    assert not Path("out").exists()


def test_a_release_that_the_rig_does_not_know_is_refused():
    with pytest.raises(UsageError, match=r"abort\.py: unknown release of nixl-pull 'v1'.*0\.35\.0"):
        generate(SPEC + "from model import release\nrelease('v1')\n")


def test_a_mistake_on_the_command_line_names_its_cause_and_changes_nothing():
    before = generate()
    for arguments, message in [
        (SAVED, "unknown spec 'abort'.*give its FILE.py"),
        (["abort.py", *SAVED], "--connector must name the rig"),
        (["abort.py", "--connector=nixl", *SAVED], "unknown connector 'nixl'.*nixl-pull"),
        (["abort.py", "--connector=multi", "--out=out"], "needs --out, and the --traces"),
        (["abort.py", "--connector=multi", "--traces=traces"], "needs --out"),
        (["abort.py", "--connector=multi", *SAVED, "--traces=typo"], "typo has no"),
        (["gone.py", "--connector=multi", *SAVED], "no such file"),
        (["nixl-pull"], "is not a FILE.py"),
        (["--connector=multi"], "goes with a FILE.py"),
    ]:
        with pytest.raises(UsageError, match=message):
            main(arguments)
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == before
