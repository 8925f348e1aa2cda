"""Each mode's fixes together. The catalogue checks them one at a time."""

import json

import pytest

from model import check


def settings(on, off):
    return [f"{name}=true" for name in on.split()] + [f"{name}=false" for name in off.split()]


PULL = settings(
    "NOTIFS_BEFORE_EXPIRY PARAMS_SERVE_ONCE STEPS_UNTIL_RELEASED RELEASE_HAS_OWN_KEY",
    "PROMPT_PREFILL_STEPS ONE_READER NO_ABORT_BEFORE_HANDSHAKE NO_ID_REUSE_WHEN_REJECTED",
)
PUSH = [
    "WATCHDOG=cancels",
    *settings(
        "ABORT_CANCELS REFUSES_FAILED_WRITES RETRIES_HANDSHAKE HANDSHAKES_RECOVER"
        " BEATS_MATCH_BASE_ID PAIRS_BY_PREFILL_ID FAILS_UNSENT_REGISTRATION",
        "NO_ABORT_BEFORE_ANSWER NO_ABORT_IN_DECODE_QUEUE POSTS_SUCCEED WRITES_SUCCEED"
        " PREFILL_REACHES_DECODE SHORT_DECODE_QUEUE TIMELY_REGISTRATION NO_ID_REUSE_WHILE_HELD"
        " REGISTRATIONS_LEAVE",
    ),
]


@pytest.mark.parametrize(
    ("spec", "scenario", "changes"),
    [
        ("nixl-pull", "rejected", PULL),
        ("nixl-push", "concurrent", PUSH),
        ("nixl-push", "busy-engines", PUSH),
        ("nixl-push", "async-decode", PUSH),
        ("nixl-push", "concurrent", [*PUSH, "STREAMS=false"]),
    ],
)
def test_the_fixes_hold_together_without_their_assumptions(capsys, spec, scenario, changes):
    options = [word for change in changes for word in ("--set", change)]
    check.main([spec, "--scenario", scenario, "--json", *options])
    assert {row["verdict"] for row in json.loads(capsys.readouterr().out)["results"]} == {"holds"}
