"""Mooncake's handlers for the frame."""

from spec.connectors.mooncake import decode, prefill, sender
from spec.connectors.mooncake.settings import (
    ANSWERS_COME_IN_TIME,
    LAYERWISE,
    PULLS_COME_IN_TIME,
    PULLS_SUCCEED,
    REMEMBERS_EXPIRED,
    STALLS,
    transfer_of,
)
from spec.connectors.mooncake.state import LayerStatus, Stage, State
from spec.frame.protocol import Protocol, View
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm.engine import Status


class Mooncake(Protocol):
    roles = (prefill.P, decode.D)

    def peers_are_idle(self, s: State) -> bool:
        return all(pull.stage is Stage.ABSENT for pull in s.pulls) and not _router_owes(s)

    def is_clean(self, s: State) -> bool:
        """Later steps drain a finished id, an expired one, and a placeholder of layerwise mode."""
        return not any(e.has_entry and (e.owner is not None or not LAYERWISE) for e in s.sends)

    def is_held_up(self, s: State) -> bool:
        """A write counts, since both sides put a deadline on it."""
        return _router_owes(s) or any(
            pull.stage in (Stage.QUEUED, Stage.WRITING) or pull.ack is not None for pull in s.pulls
        )

    def is_under_way(self, s: State, r: int) -> bool:
        is_owed = s.routes[r].owes_prefill or s.routes[r].owes_decode
        return is_owed or s.prefill.knows(r) or s.decode.knows(r)

    def lets_time_pass(self, s: State, is_stall: bool) -> bool:
        """Mooncake ends a write in less than a tick."""
        return not any(pull.is_slow for pull in s.pulls) and (
            not is_stall or (STALLS and not any(_would_miss_deadline(s, r) for r in REQUESTS))
        )

    def tick(self, s: State) -> None:
        prefill.tick(s)
        decode.tick(s)
        sender.tick(s)

    def view(self, s: State) -> View:
        seen = super().view(s)
        seen["network.pulls"] = [NAMES[r] for r, p in enumerate(s.pulls) if p.stage is Stage.QUEUED]
        seen["network.writes"] = sorted(
            NAMES[pull.source]
            for pull in s.pulls
            if pull.source is not None and pull.target is not None
        )
        seen["network.layers"] = [
            f"{NAMES[r]} {index}"
            for r, state in enumerate(s.layerwise)
            for index, layer in enumerate(state.layers)
            if layer.status is LayerStatus.WRITING
        ]
        seen["network.acks"] = [NAMES[r] for r, p in enumerate(s.pulls) if p.ack is not None]
        seen["prefill.transfers"] = [NAMES[t] for t in REQUESTS if _is_known_to_prefill(s, t)]
        return seen


PROTOCOL = Mooncake()


def _router_owes(s: State) -> bool:
    return any(route.owes_prefill or route.owes_decode for route in s.routes)


def _is_known_to_prefill(s: State, transfer: int) -> bool:
    if LAYERWISE and (
        s.pulls[transfer].stage is Stage.READY or s.layerwise[transfer].is_in_retired
    ):
        return True
    return s.sends[transfer].has_entry or s.sends[transfer].expired_ticks_left is not None


def _would_miss_deadline(s: State, r: int) -> bool:
    """Whether a tick would pass a deadline that an assumption says is met."""
    send, pull = s.sends[transfer_of(r)], s.pulls[r]
    will_pull = (
        s.routes[r].owes_decode
        or s.decode.requests[r].status is Status.WAITING
        or any(pull.need_recv)
        or pull.stage is Stage.QUEUED
    )
    is_about_to_go = (send.expired_ticks_left if REMEMBERS_EXPIRED else send.ticks_left) == 1
    awaits_write = pull.target is not None and pull.ack is None
    return (
        (PULLS_COME_IN_TIME and will_pull and is_about_to_go)
        or (ANSWERS_COME_IN_TIME and pull.patience == 1 and awaits_write)
        or (PULLS_SUCCEED and sender.is_waiting(s, r) and pull.ticks_left == 1)
    )
