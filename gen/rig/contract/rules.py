"""For each rule, when a run has exercised it, and when a broken property may be its doing."""

import difflib
from collections.abc import Callable, Collection
from dataclasses import dataclass

from gen.rig.errors import RigError
from gen.rig.monitors.calls import Calls, Mark

_CONTENTS = ("RightKV", "NoUseAfterFree")
_LOOKUP, _ALLOCATION = "get_num_new_matched_tokens", "update_state_after_alloc"
_FINISH, _POLL = "request_finished", "get_transfer_results"
_STUCK = ("BlocksFreed", "FreedWithoutTimeout", "RequestEnds")


@dataclass(frozen=True)
class Rule:
    hook: str  # the one to look at first
    needs: str  # the window, in words
    window: Callable[[Calls], object]
    properties: tuple[str, ...]
    evidence: Callable[[Calls], object] = lambda _: True
    # A pass needs this as well as the window, which goes by what the connector and adapter say.
    seen: Callable[[Calls], object] = lambda _: True
    must_hold: str | None = None  # in a race that a broken connector may win: "loads" or "saves"
    is_about_locks: bool = False


def _is_received_again(c: Calls) -> bool:
    return c.received > c.async_loads


def _is_wrong(c: Calls) -> bool:
    return c.has_wrong_kv and not c.has_failed_load


def _has_landed(c: Calls) -> bool:
    return c.landed > 0


def _has_failed_unaborted(c: Calls) -> bool:
    """The KV of an aborted load may be missing because its connector cancelled it."""
    return c.has_failed_load and (c.was_flagged or not c.finished_mid_load)


def _is_unreported(c: Calls) -> bool:
    return c.is_loading and not c.sent


def _loads_a_save(c: Calls) -> bool:
    return bool(c.loads and c.source and not c.is_handed_off)


def _is_aborted_unread(c: Calls) -> bool:
    return bool(
        c.is_handed_off and c.has_finish_begun and not c.loads and c.source and c.source.holds
    )


RULES = {
    "lookup-is-answered": Rule(
        _LOOKUP, "a lookup", lambda c: c.answers, _STUCK, lambda c: c.answers[-1][0] is None
    ),
    "lookup-is-repeatable": Rule(
        _LOOKUP,
        "a hit that is looked up again",
        lambda c: c.was_hit_twice,
        ("CleanAtRest",),
        is_about_locks=True,
    ),
    "hit-is-loadable": Rule(
        _LOOKUP,
        "a hit whose KV arrives",
        lambda c: c.loads,
        ("NoFailureWithoutFault",),
        seen=_has_landed,
    ),
    "async-needs-tokens": Rule(
        _LOOKUP,
        "a miss",
        lambda c: any(tokens == 0 for tokens, _ in c.answers),
        ("NoCrash",),
        lambda c: (0, True) in c.answers,
    ),
    "zero-tokens-load-nothing": Rule(
        _ALLOCATION,
        "an allocation after an asynchronous load",
        lambda c: c.was_allocated_after_load,
        ("ReportedOnce",),
        _is_received_again,
    ),
    "unused-hit-is-released": Rule(
        _ALLOCATION,
        "an adapter that fails a synchronous load, and a hit after that",
        lambda c: c.has_unused_hit,
        ("CleanAtRest",),
        is_about_locks=True,
    ),
    "metadata-is-sent-once": Rule(
        "build_connector_meta",
        "an asynchronous load",
        lambda c: c.received,
        ("ReportedOnce",),
        _is_received_again,
    ),
    "resume-uses-new-blocks": Rule(
        _ALLOCATION,
        "a preempted request that loads into other blocks",
        lambda c: c.has_reloaded_elsewhere,
        _CONTENTS,
        seen=_has_landed,
    ),
    "finish-needs-no-lookup": Rule(
        _FINISH,
        "an abort before any lookup",
        lambda c: c.has_finish_begun and not c.answers,
        ("NoCrash",),
        lambda c: c.holds is None,
    ),
    "finish-forgets-request": Rule(
        _FINISH,
        "an abort between a hit and its allocation",
        lambda c: c.has_finish_begun and c.unallocated and c.answers[-1][0],
        ("CleanAtRest",),
        is_about_locks=True,
    ),
    "layer-waits-for-load": Rule(
        "wait_for_layer_load",
        "a synchronous load",
        lambda c: c.sync_loads,
        ("RightKV",),
        _is_wrong,
        seen=_has_landed,
    ),
    "report-follows-io": Rule(
        _POLL,
        "an asynchronous load that an adapter holds back",
        lambda c: c.received and not c.has_failed_load,
        _CONTENTS,
        seen=lambda c: c.landed and c.was_polled_unlanded,
        must_hold="loads",
    ),
    "load-is-reported-once": Rule(
        _POLL, "an asynchronous load", lambda c: c.received, ("ReportedOnce",), _is_received_again
    ),
    "aborted-load-is-reported": Rule(
        _POLL,
        "an abort during an asynchronous load",
        lambda c: c.finished_mid_load,
        _STUCK,
        _is_unreported,
    ),
    "aborted-load-is-received": Rule(
        _POLL,
        "an abort during an asynchronous load",
        lambda c: c.finished_mid_load,
        ("CleanAtRest",),
        lambda c: c.sent and not c.received,
    ),
    "failed-load-is-reported": Rule(
        _POLL,
        "an adapter that fails a load",
        lambda c: c.was_made_to_fail and c.has_failed_load,
        _STUCK,
        _is_unreported,
        seen=_has_failed_unaborted,
    ),
    "failure-is-flagged": Rule(
        _POLL,
        "an adapter that fails a load",
        lambda c: c.was_made_to_fail and c.has_failed_load,
        ("RightKV",),
        lambda c: c.has_wrong_kv,
        seen=_has_failed_unaborted,
    ),
    "bad-blocks-are-named": Rule(
        "get_block_ids_with_load_errors",
        "an adapter that fails a synchronous load",
        lambda c: c.sync_load_fails and c.sync_loads,
        ("RightKV", "NoCrash"),
        seen=lambda c: c.has_failed_load,
    ),
    "one-completion-frees": Rule(
        _FINISH,
        "an abort during an asynchronous load",
        lambda c: c.finished_mid_load,
        ("ReportedOnce",),
        lambda c: c.holds and c.sent and c.received,
    ),
    "save-follows-layer": Rule(
        "save_kv_layer",
        "a load of what was saved",
        _loads_a_save,
        ("RightKV",),
        _is_wrong,
        seen=_has_landed,
    ),
    "save-keeps-blocks": Rule(
        _FINISH,
        "a load of a save that an adapter held back until its request had finished",
        _loads_a_save,
        ("RightKV",),
        _is_wrong,
        seen=lambda c: Mark.FINISHED in c.marks,
        must_hold="saves",
    ),
    "preemption-ends-saves": Rule(
        "handle_preemptions",
        "a load of a save that an adapter held back until its request was preempted",
        lambda c: _loads_a_save(c) and c.source and c.source.was_preempted,
        ("RightKV",),
        _is_wrong,
        seen=lambda c: Mark.PREEMPTED in c.marks,
        must_hold="saves",
    ),
    "held-blocks-are-reported": Rule(
        _POLL,
        "request_finished to return True",
        lambda c: c.holds and not c.finished_mid_load,
        _STUCK,
        lambda c: not c.sent,
    ),
    "sent-only-if-held": Rule(
        _POLL,
        "a finished request",
        lambda c: c.holds is not None or c.sent,
        ("ReportedOnce",),
        lambda c: c.sent > bool(c.holds),
    ),
    "hand-off-keeps-blocks": Rule(
        _FINISH,
        "a load of what P handed off",
        lambda c: c.is_handed_off and c.loads,
        ("RightKV", "NoFailureWithoutFault"),
        seen=_has_landed,
    ),
    "abort-releases-peer": Rule(
        _FINISH,
        "an abort on D before the load, of a request that P holds",
        _is_aborted_unread,
        _STUCK,
    ),
    "hold-expires": Rule(
        _POLL,
        "an adapter that moves the clock while P holds blocks",
        lambda c: c.has_outlived_timeouts,
        ("BlocksFreed",),
        lambda c: not c.sent,
        seen=lambda c: c.sent,
    ),
}


def is_exercised(name: str, requests: Collection[Calls], are_held: bool) -> bool:
    rule = RULES[name]
    is_seen = any(rule.window(each) and rule.seen(each) for each in requests)
    return is_seen and (are_held or not rule.must_hold)


def parse(options: list[str]) -> list[str]:
    """The rules that --kv-require names."""
    names = [name.strip() for option in options for name in option.split(",")]
    for name in names:
        if name not in (*RULES, "all"):
            close = difflib.get_close_matches(name, RULES, n=1)
            hint = f"did you mean {close[0]}?" if close else f"choose from: all, {', '.join(RULES)}"
            raise RigError(f"--kv-require: there is no rule {name!r}; {hint}")
    return [name for name in RULES if name in names or "all" in names]


def suspects(requests: Collection[Calls], broken: Collection[str]) -> list[str]:
    """The rules that could explain one of the broken properties."""
    return [
        name
        for name, rule in RULES.items()
        if set(rule.properties) & set(broken)
        and any(rule.window(each) and rule.evidence(each) for each in requests)
    ]
