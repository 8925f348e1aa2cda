"""For each rule, when a run has exercised it, and when a broken property may be its doing."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from gen.rig.monitors.calls import Calls

_CONTENTS = ("RightKV", "NoUseAfterFree")
_STUCK = ("BlocksFreed", "FreedWithoutTimeout", "RequestEnds")


@dataclass(frozen=True)
class Rule:
    needs: str  # the window, in words
    window: Callable[[Calls], object]
    properties: tuple[str, ...]
    evidence: Callable[[Calls], object] = lambda _: True
    is_a_race: bool = False  # which a broken connector may win, unless its transfers are held


def _is_received_again(c: Calls) -> bool:
    return c.received > c.async_loads


def _is_wrong(c: Calls) -> bool:
    return c.has_wrong_kv and not (c.was_made_to_fail or c.sync_load_fails)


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
        "a lookup", lambda c: c.answers, _STUCK, lambda c: c.answers[-1][0] is None
    ),
    "lookup-is-repeatable": Rule(
        "a hit that is looked up again", lambda c: c.was_hit_twice, ("CleanAtRest",)
    ),
    "hit-is-loadable": Rule("a hit", lambda c: c.loads, ("NoFailureWithoutFault",)),
    "async-needs-tokens": Rule(
        "a miss",
        lambda c: any(tokens == 0 for tokens, _ in c.answers),
        ("NoCrash",),
        lambda c: (0, True) in c.answers,
    ),
    "zero-tokens-load-nothing": Rule(
        "an allocation after an asynchronous load",
        lambda c: c.was_allocated_after_load,
        ("ReportedOnce",),
        _is_received_again,
    ),
    "unused-hit-is-released": Rule(
        "an adapter that fails a synchronous load, and a hit after that",
        lambda c: c.has_unused_hit,
        ("CleanAtRest",),
    ),
    "metadata-is-sent-once": Rule(
        "an asynchronous load", lambda c: c.received, ("ReportedOnce",), _is_received_again
    ),
    "resume-uses-new-blocks": Rule(
        "a preempted request that loads into other blocks",
        lambda c: c.has_reloaded_elsewhere,
        _CONTENTS,
    ),
    "finish-needs-no-lookup": Rule(
        "an abort before any lookup",
        lambda c: c.has_finish_begun and not c.answers,
        ("NoCrash",),
        lambda c: c.holds is None,
    ),
    "finish-forgets-request": Rule(
        "an abort between a hit and its allocation",
        lambda c: c.has_finish_begun and c.unallocated and c.answers[-1][0],
        ("CleanAtRest",),
    ),
    "layer-waits-for-load": Rule(
        "a synchronous load", lambda c: c.sync_loads, ("RightKV",), _is_wrong
    ),
    "report-follows-io": Rule(
        "an asynchronous load that an adapter holds back",
        lambda c: c.received and not c.was_made_to_fail,
        _CONTENTS,
        is_a_race=True,
    ),
    "load-is-reported-once": Rule(
        "an asynchronous load", lambda c: c.received, ("ReportedOnce",), _is_received_again
    ),
    "aborted-load-is-reported": Rule(
        "an abort during an asynchronous load",
        lambda c: c.finished_mid_load,
        _STUCK,
        _is_unreported,
    ),
    "aborted-load-is-received": Rule(
        "an abort during an asynchronous load",
        lambda c: c.finished_mid_load,
        ("CleanAtRest",),
        lambda c: c.sent and not c.received,
    ),
    "failed-load-is-reported": Rule(
        "an adapter that fails a load", lambda c: c.was_made_to_fail, _STUCK, _is_unreported
    ),
    "failure-is-flagged": Rule(
        "an adapter that fails a load",
        lambda c: c.was_made_to_fail,
        ("RightKV",),
        lambda c: c.has_wrong_kv,
    ),
    "bad-blocks-are-named": Rule(
        "an adapter that fails a synchronous load",
        lambda c: c.sync_load_fails and c.sync_loads,
        ("RightKV", "NoCrash"),
    ),
    "one-completion-frees": Rule(
        "an abort during an asynchronous load",
        lambda c: c.finished_mid_load,
        ("ReportedOnce",),
        lambda c: c.holds and c.sent and c.received,
    ),
    "save-follows-layer": Rule("a load of what was saved", _loads_a_save, ("RightKV",), _is_wrong),
    "save-keeps-blocks": Rule(
        "a load of what was saved, and an adapter that holds saves back",
        _loads_a_save,
        ("RightKV",),
        _is_wrong,
        is_a_race=True,
    ),
    "preemption-ends-saves": Rule(
        "a load of what a preempted request saved, and an adapter that holds saves back",
        lambda c: _loads_a_save(c) and c.source and c.source.was_preempted,
        ("RightKV",),
        _is_wrong,
        is_a_race=True,
    ),
    "held-blocks-are-reported": Rule(
        "request_finished to return True",
        lambda c: c.holds and not c.finished_mid_load,
        _STUCK,
        lambda c: not c.sent,
    ),
    "sent-only-if-held": Rule(
        "a finished request",
        lambda c: c.holds is not None or c.sent,
        ("ReportedOnce",),
        lambda c: c.sent > bool(c.holds),
    ),
    "hand-off-keeps-blocks": Rule(
        "a load of what P handed off",
        lambda c: c.is_handed_off and c.loads,
        ("RightKV", "NoFailureWithoutFault"),
    ),
    "abort-releases-peer": Rule(
        "an abort on D before the load, of a request that P holds",
        _is_aborted_unread,
        _STUCK,
    ),
    "hold-expires": Rule(
        "an adapter that moves the clock while P holds blocks",
        lambda c: c.has_outlived_timeouts,
        ("BlocksFreed",),
        lambda c: not c.sent,
    ),
}


def is_exercised(name: str, requests: Collection[Calls], holds_transfers: bool) -> bool:
    rule = RULES[name]
    return any(map(rule.window, requests)) and (holds_transfers or not rule.is_a_race)


def suspects(requests: Collection[Calls], broken: Collection[str]) -> list[str]:
    """The rules that could explain one of the broken properties."""
    return [
        name
        for name, rule in RULES.items()
        if set(rule.properties) & set(broken)
        and any(rule.window(each) and rule.evidence(each) for each in requests)
    ]
