"""Async scheduling, which the frame gives to every protocol that queues its metadata."""

import json

import pytest

from model import check
from model.lang.errors import UsageError


def verdicts(capsys, spec, scenario, *settings):
    check.main([spec, "--scenario", scenario, "--json", *(f"--set={each}" for each in settings)])
    return {
        row["property"]: row["verdict"] for row in json.loads(capsys.readouterr().out)["results"]
    }


@pytest.mark.parametrize("engine", ["prefill", "decode"])
@pytest.mark.parametrize(
    ("spec", "scenario"), [("mooncake", "queueing"), ("nixl-push", "concurrent")]
)
def test_the_properties_hold_with_async_scheduling(capsys, spec, scenario, engine):
    assert set(verdicts(capsys, spec, scenario, f"ASYNC={engine}").values()) == {"holds"}


@pytest.mark.parametrize(
    ("spec", "scenario"), [("mooncake", "queueing"), ("nixl-push", "concurrent")]
)
def test_an_async_decoder_needs_its_deferred_frees(capsys, spec, scenario):
    settings = "ASYNC=decode", "DEFERS_BLOCK_FREE=false", "BLOCKS=2"
    assert verdicts(capsys, spec, scenario, *settings)["RightKV"] == "violated"


@pytest.mark.parametrize(
    ("spec", "engine", "reason"),
    [
        ("lmcache-mp", "engine", "one batch at a time"),
        ("multi", "decode", "one batch at a time"),
        ("offloading", "decode", "has no such engine"),
    ],
)
def test_a_protocol_that_does_not_model_it_refuses_it(spec, engine, reason):
    with pytest.raises(UsageError, match=reason):
        check.main([spec, "--set", f"ASYNC={engine}"])
