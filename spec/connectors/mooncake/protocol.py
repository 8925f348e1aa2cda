"""Mooncake's handlers for the frame."""

from spec.connectors.mooncake import assumed, decode, prefill, sender
from spec.connectors.mooncake.settings import (
    LAYERWISE,
    ONE_STALL,
    PULL_NAMES,
    STALLS,
    request_of,
)
from spec.connectors.mooncake.state import LayerStatus, Pull, Stage, State
from spec.frame.protocol import Protocol, View
from spec.frame.router import owes_rejection
from spec.frame.sizes import NAMES, REQUESTS


class Mooncake(Protocol):
    roles = (prefill.P, decode.D)

    def peers_are_idle(self, s: State) -> bool:
        return all(pull.stage is Stage.ABSENT for pull in s.pulls) and not _router_owes(s)

    def is_clean(self, s: State) -> bool:
        """Later steps drain a finished id, an expired one, and a placeholder of layerwise mode."""
        return not any(e.has_entry and (e.owner is not None or not LAYERWISE) for e in s.sends)

    def is_owed(self, s: State, r: int) -> bool:
        return s.routes[r].is_owed

    def is_held_up(self, s: State, r: int) -> bool:
        """A write counts, since both sides put a deadline on it. Its whole message waits for it."""
        return any(pull.stage is Stage.WRITING and pull.source == r for pull in s.pulls) or any(
            pull.stage in (Stage.QUEUED, Stage.WRITING)
            or pull.ack is not None
            or (_has_task(pull) and sender.is_writing(s, pull.message))
            for pull in _pulls_of(s, r)
        )

    def queues_behind(self, s: State, r: int, others: list[bool]) -> bool:
        """Or its pull waits for a sender task, while one of theirs has one."""
        return Protocol.queues_behind(self, s, r, others) or (
            any(pull.stage is Stage.BACKLOGGED for pull in _pulls_of(s, r))
            and any(others[request_of(p)] and _has_task(pull) for p, pull in enumerate(s.pulls))
        )

    def lets_time_pass(self, s: State, is_stall: bool) -> bool:
        """Mooncake ends a write in less than a tick, and a rejection is sent at once."""
        if owes_rejection(s):
            return False
        if is_stall and ONE_STALL and (any(s.history.stalled_ticks) or _network_owes(s)):
            return False
        return not any(pull.is_slow for pull in s.pulls) and (
            not is_stall
            or (STALLS and not any(assumed.stall_misses_deadline(s, r) for r in REQUESTS))
        )

    def tick(self, s: State) -> None:
        """A task's timeout is exact, so it comes before the sweep that frees a hold of its age."""
        prefill.tick(s)
        decode.tick(s)
        sender.tick(s)
        prefill.sweep(s)

    def view(self, s: State) -> View:
        seen = super().view(s)
        seen["network.pulls"] = sorted(
            PULL_NAMES[p] for p, pull in enumerate(s.pulls) if pull.stage is Stage.QUEUED
        )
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
        seen["network.acks"] = sorted(
            PULL_NAMES[p] for p, pull in enumerate(s.pulls) if pull.ack is not None
        )
        seen["prefill.transfers"] = [NAMES[t] for t in REQUESTS if _is_known_to_prefill(s, t)]
        return seen


PROTOCOL = Mooncake()


def _pulls_of(s: State, r: int) -> list[Pull]:
    return [pull for p, pull in enumerate(s.pulls) if request_of(p) == r]


def _has_task(pull: Pull) -> bool:
    return not LAYERWISE and pull.stage not in (Stage.ABSENT, Stage.QUEUED, Stage.BACKLOGGED)


def _router_owes(s: State) -> bool:
    return any(route.is_owed for route in s.routes)


def _network_owes(s: State) -> bool:
    return any(p.stage in (Stage.QUEUED, Stage.WRITING) or p.ack is not None for p in s.pulls)


def _is_known_to_prefill(s: State, transfer: int) -> bool:
    is_in_a_queue = any(
        s.transfer_of(p) == transfer and pull.stage in (Stage.BACKLOGGED, Stage.READY)
        for p, pull in enumerate(s.pulls)
    )
    if is_in_a_queue or (LAYERWISE and s.layerwise[transfer].is_in_retired):
        return True
    return s.sends[transfer].has_entry or s.sends[transfer].expired_ticks_left is not None
