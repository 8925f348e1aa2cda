"""Names the notable events of a step, which a campaign counts."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gen.fuzz.nixl_pull.leases import Leases
from model.lang.narration import Call


def events(
    names: Iterable[str],
    call: Call,
    views: tuple[Mapping[str, Any], Mapping[str, Any]],
    signals: set[str],
    leases: Leases,
) -> Iterator[str]:
    for name in names:
        for engine in ("prefill", "decode"):
            was, now = (view.get(f"{engine}.{name}") for view in views)
            if call == Call("router.abort", (name,)) and was and was != "finished":
                yield f"an abort while {was} on {engine}"
            if (was, now) == ("running", "waiting") and call.step != f"{engine}.preempt":
                yield f"a preemption in a step of {engine}"
        if f"prefill hears {name} sent" in signals and leases.until[name] <= leases.now:
            yield "a lease is outlived"
        if f"decode answers {name}" in signals:
            yield "a request is served"
        if f"decode fails {name}" in signals:
            yield "a request fails"
