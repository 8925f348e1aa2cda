"""Names the notable events of a step, which a campaign counts."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from model.lang.narration import Call

_SIGNALS = {"answers": "a request is served", "fails": "a request fails"}


def events(
    call: Call, before: Mapping[str, Any], after: Mapping[str, Any], signals: Collection[str]
) -> Iterator[str]:
    """`before` and `after` are the cluster's views."""
    for key, was in before.items():
        engine, _, name = key.partition(".")
        if call == Call("router.abort", (name,)) and was != "finished":
            yield f"an abort while {was} on {engine}"
        if (was, after.get(key)) == ("running", "waiting") and call.step != f"{engine}.preempt":
            yield f"a preemption in a step of {engine}"
    for engine, verb, *_ in map(str.split, signals):
        if engine != "prefill" and verb in _SIGNALS:
            yield _SIGNALS[verb]
