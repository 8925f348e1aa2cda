"""The options, output and exit status of `python -m model.check`."""

import pytest

from model.lang.errors import UsageError
from model.run import files
from tests.model.examples import COUNTER, WRAPS

VARIANTS = """
release("1.0", LIMIT=2)
release("2.0", LIMIT=9)
scenario("short", "Few steps.", TOP=2)
scenario("long", "More steps.", TOP=5)
"""


@pytest.mark.parametrize(
    ("options", "status"),
    [([], 0), (["--set=LIMIT=2"], 1), (["--set=LIMIT=-1"], 2), (["--max-states=2"], 3)],
)
def test_exit_status(check, write_spec, options, status):
    assert check(write_spec(COUNTER), *options).status == status


def test_json_is_all_that_standard_output_has(check, write_spec):
    ran = check(write_spec(COUNTER, "print('loading')"), "--set", "LIMIT=2", "--json")
    result = ran.result("Small")
    expected = {
        "spec": "example",
        "release": None,
        "config": {"TOP": 3, "LIMIT": 2},
        "engine": "explore",
        "verdict": "violated",
        "states": 4,
        "finding": None,
    }
    assert {key: result[key] for key in expected} == expected
    assert isinstance(result["seconds"], float) and result["trace"].startswith("example-")
    assert ran.result("NoDeadlock")["trace"] is None
    assert "loading" in ran.err


def test_the_report_shows_a_new_violation_step_by_step(check, write_spec):
    ran = check(write_spec(COUNTER), "--set", "LIMIT=2")
    assert "NEW" in ran.out and "breaks Small" in ran.out
    assert "2.  count" in ran.out and "3.  count" not in ran.out


@pytest.mark.parametrize(
    ("options", "configs"),
    [
        ([], [("2.0", 2, 9), ("2.0", 5, 9)]),
        (["--release=1.0", "--scenario=long"], [("1.0", 5, 2)]),
        (["--scenario=long", "--set=TOP=4", "--set=LIMIT=7"], [("2.0", 4, 7)]),
    ],
)
def test_releases_scenarios_and_settings_choose_the_configuration(
    check, write_spec, options, configs
):
    results = check(write_spec(COUNTER, VARIANTS), "--json", *options).results
    small = [result for result in results if result["property"] == "Small"]
    assert [(r["release"], r["states"] - 1, r["config"]["LIMIT"]) for r in small] == configs


def test_a_module_beside_the_spec_gets_each_configuration_anew(check, write_spec, tmp_path):
    write_spec(COUNTER).rename(tmp_path / "counter.py")
    results = check(write_spec("from counter import State", VARIANTS), "--json").results
    assert [r["states"] for r in results if r["property"] == "Small"] == [3, 6]


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--release=3.0", "unknown release '3.0'; choose from: 1.0, 2.0"),
        ("--scenario=wide", "unknown scenario 'wide'; choose from: short, long"),
        ("--set=top=1", "unknown parameter 'top'; choose from: TOP, LIMIT, fast"),
        ("--set=TOP=0", "TOP cannot be '0'; choose from: 1..999999999"),
        ("--set=TOP=many", "TOP cannot be 'many'; choose from: 1..999999999"),
        ("--set=TOP=", "TOP cannot be ''"),
        ("--set=fast=maybe", "fast cannot be 'maybe'; choose from: false, true"),
    ],
)
def test_an_unknown_name_or_value_lists_the_choices(check, write_spec, option, words):
    assert words in check(write_spec(COUNTER, VARIANTS, "param('fast', True)"), option).refusal()


@pytest.mark.parametrize(
    "given", ["--scenario=short --scenario=long", "--release=1.0 --release=2.0"]
)
def test_a_second_value_does_not_replace_the_first(check, write_spec, given):
    ran = check(write_spec(COUNTER, VARIANTS), *given.split())
    assert ran.status == 2 and "it takes one value, not both" in ran.err


def test_an_unknown_spec_lists_the_choices(check, tmp_path):
    message = check("no-such-spec").refusal()
    assert "unknown spec 'no-such-spec'; choose from: " in message and "FILE.py" in message
    assert "gone.py: no such file" in check(tmp_path / "gone.py").refusal()


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--set=TOP", "expected NAME=VALUE"),
        ("--max-states=0", "a whole number from 1 up"),
        ("--depth=-1", "a whole number from 1 up"),
        ("--max-memory=lots", "a size such as 500M"),
        ("--engine=tlc", "explore"),
    ],
)
def test_a_malformed_option_is_refused(check, option, words):
    ran = check(option)
    assert ran.status == 2 and words in ran.err.splitlines()[-1]


@pytest.mark.parametrize("limit", ["--max-states=5,000", "--max-memory=200K"])
def test_a_limit_leaves_only_violations_certain(check, write_spec, limit):
    spec = write_spec(COUNTER, WRAPS, "@sometimes\ndef Tops(s): return s.n == TOP")
    spec.write_text(spec.read_text().replace('"TOP", 3', '"TOP", 1_000_000'))
    ran = check(spec, limit, "--json")
    assert ran.status == 3 and ran.verdicts.items() >= {
        (prop, "inconclusive") for prop in ("Small", "Wraps", "NoDeadlock", "Tops")
    }
    assert limit.partition("=")[0] in ran.result("Small")["reason"]
    assert 100 < ran.result("Small")["states"] <= 5000
    ran = check(spec, limit, "--set=LIMIT=9", "--json")
    assert (ran.status, ran.verdicts["Small"]) == (1, "violated")


@pytest.mark.parametrize(("limit", "verdict"), [(3, "inconclusive"), (4, "holds")])
def test_a_search_may_use_exactly_its_limit(check, write_spec, limit, verdict):
    assert check(write_spec(COUNTER), "--max-states", limit, "--json").verdicts["Small"] == verdict


def test_liveness_is_inconclusive_if_only_its_own_work_does_not_fit(check, write_spec):
    spec = write_spec(COUNTER, WRAPS)
    verdicts = check(spec, "--set=TOP=4000", "--max-memory=300K", "--json").verdicts
    assert (verdicts["Small"], verdicts["Wraps"]) == ("holds", "inconclusive")


def test_a_run_that_fails_late_saves_none_of_its_earlier_traces(check, write_spec, tmp_path):
    spec = write_spec(COUNTER, VARIANTS, "@action\ndef crash(s): assert s.n < 5")
    out = tmp_path / "out"
    out.mkdir()
    assert check(spec, "--release=1.0", "--out", out).status == 2
    assert list(out.iterdir()) == []
    assert check(spec, "--release=1.0", "--scenario=short", "--out", out).status == 1
    assert len(list(out.iterdir())) == 1


def test_a_write_that_fails_midway_changes_no_file(tmp_path):
    (tmp_path / "first").write_text("old")
    with pytest.raises(UsageError, match="cannot write to"):
        files.write_all(tmp_path, {"first": "new", "x" * 300: "a name too long"})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"first": "old"}


def test_out_must_be_a_folder(check, write_spec):
    spec = write_spec(COUNTER)
    ran = check(spec, "--out", spec)
    assert ran.status == 2 and ran.err.startswith(f"error: cannot write to {spec}")
