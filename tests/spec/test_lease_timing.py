"""The bound on P's step: what z3 derives, what it refuses to prove, and the command."""

import json
from fractions import Fraction

import pytest

from gen.render.timing import SUFFIX, render_timing
from kvspec.timing import bound
from kvspec.timing.__main__ import main
from kvspec.timing.bound import Bound, derive, proves
from kvspec.timing.deployment import Deployment
from model.lang import loader
from model.lang.errors import UsageError


@pytest.mark.parametrize(
    ("deployment", "expected"),
    [
        (Deployment(10, network_delay=Fraction(1, 10)), Bound(Fraction(10, 6) - Fraction(1, 10))),
        (Deployment(3), Bound(Fraction(1), is_safe_itself=True)),
        (Deployment(3, polls=False), Bound(Fraction(1, 2))),
        (Deployment(network_delay=Fraction(5)), Bound(Fraction(0))),
        (Deployment(1), Bound(None)),
    ],
)
def test_the_bound_is_the_margin_less_the_delay_unless_p_polls(deployment, expected):
    assert derive(deployment) == expected


def test_the_proof_fails_for_one_more_value():
    assert proves(Deployment(), Bound(Fraction(5)))
    assert not proves(Deployment(), Bound(Fraction(5), is_safe_itself=True))


def test_an_operator_gets_json_and_tests_for_their_lease(capsys, tmp_path):
    assert main(["--kv-lease-duration", "6s", "--json", "--out", str(tmp_path)]) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert (result["bound"], result["bound_is_safe"], result["extension"]) == (1, True, 4)
    assert result["counterexample"][-1]["at"] >= 6
    text = render_timing(tmp_path)["test_lease_timing.py"]
    compile(text, "generated", "exec")
    assert text.count("kv_lease_duration=6") == 2
    assert text.count("@pytest.mark.finding") == 1


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--kv-lease-duration", "0", "whole seconds"),
        ("--kv-lease-duration", "7.5", "whole seconds"),
        ("--kv-lease-duration", "86401", "from 0 to 86400 s"),
        ("--network-delay", "-1", "from 0 to 86400 s"),
        ("--hand-off", "nan", "such as 30"),
        ("--heartbeat-lag", "0ms", "takes some time"),
    ],
)
def test_a_bad_time_is_named(capsys, option, value, message):
    with pytest.raises(SystemExit, match="2"):
        main([option, value])
    assert message in capsys.readouterr().err


def test_a_search_that_is_too_short_claims_nothing(capsys, monkeypatch):
    monkeypatch.setattr(bound, "MAX_MOMENTS", 2)
    assert main([]) == 3
    assert capsys.readouterr().out == ""


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / f"mine{SUFFIX}").write_text("{}")
    with pytest.raises(UsageError, match=r"mine\.timing\.json: release"):
        render_timing(tmp_path)


def test_a_stored_run_is_tested_on_each_release_that_has_the_finding(tmp_path):
    stored = json.loads((loader.spec_folder() / "timing" / f"default{SUFFIX}").read_text())
    (tmp_path / f"mine{SUFFIX}").write_text(json.dumps(stored | {"release": "0.35.0"}))
    expected = json.loads(render_timing(tmp_path)["test_lease_timing.expected.json"])
    shows_on = expected["tests"]["test_mine_beyond_the_bound"]["shows_on"]
    assert {"0.35.0", "0.36.0"} <= {*expected["releases"]} == {*shows_on}
