"""The answer for one deployment, as text, as JSON and as the generator's file."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from gen.render import timing as saved
from kvspec.timing import witnesses
from kvspec.timing.bound import Bound, derive
from kvspec.timing.deployment import RELEASE, Deployment


def _text(seconds: Fraction | float | None, otherwise: str = "no limit") -> str:
    return otherwise if seconds is None else f"{float(seconds):.10g} s"


@dataclass(frozen=True)
class Answer:
    deployment: Deployment
    bound: Bound
    beyond: saved.Run | None

    @staticmethod
    def of(deployment: Deployment) -> "Answer":
        bound = derive(deployment)
        return Answer(deployment, bound, witnesses.beyond(deployment, bound))

    def verdict(self) -> str:
        if self.bound.seconds is None:
            return "Every step of P is safe: no heartbeat renews this lease."
        if self.bound == Bound(Fraction(0)):
            return (
                "No step of P is safe: a heartbeat can still be in the network as the lease ends."
            )
        limit = "at most" if self.bound.is_safe_itself else "less than"
        return f"Steps of P are safe if each takes {limit} {_text(self.bound.seconds)}."

    def times(self) -> dict[str, Fraction | int | None]:
        names = ["kv_lease_duration", "extension", "heartbeat_interval", "margin", "polling_window"]
        names += ["network_delay", "hand_off", "heartbeat_lag"]
        return {name: getattr(self.deployment, name) for name in names}

    def events(self) -> Iterator[tuple[float, str]]:
        if not self.beyond:
            return
        yield 0, "P pins the blocks"
        began = 0.0
        for moment in self.beyond.moments:
            at = moment.at / saved.GRID
            if moment.sends:
                yield at, "D sends a heartbeat"
            if moment.arrives:
                yield at, "what D has sent reaches P"
            if moment.turns and not moment.was_idle:
                yield at, f"P ends a step of {_text(at - began)}"
            if moment.turns:
                began = at
                yield at, "P begins a step"
        yield began, "P expires the lease and frees the blocks, which D still trusts"

    def text(self) -> str:
        lines = [self.verdict(), f"Proved for vLLM {RELEASE} with --no-async-scheduling on P, and:"]
        for name, value in self.times().items():
            absent = "none" if name == "polling_window" else "no limit"
            lines.append(f"  {name:<20}{_text(value, absent)}")
        if self.beyond:
            lines.append("Just beyond that:")
            lines += [f"  {_text(at):>14}  {event}" for at, event in self.events()]
        return "\n".join(lines)

    def json(self) -> dict[str, Any]:
        times = self.times() | {"bound": self.bound.seconds}
        return {
            "release": RELEASE,
            **{name: None if value is None else float(value) for name, value in times.items()},
            "bound_is_safe": self.bound.is_safe_itself,
            "verdict": "proved",
            "counterexample": [{"at": at, "event": event} for at, event in self.events()],
        }

    def file(self) -> str:
        d = self.deployment
        timing = saved.Timing(
            release=RELEASE,
            kv_lease_duration=d.kv_lease_duration,
            summary=self.verdict(),
            within=witnesses.within(d, self.bound),
            beyond=self.beyond,
        )
        return timing.model_dump_json(indent=1) + "\n"
