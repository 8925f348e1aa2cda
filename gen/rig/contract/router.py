"""The clients of one engine, or the proxy in front of P and D."""

from __future__ import annotations

import uuid
from typing import TYPE_CHECKING

from gen.rig.contract.calls import Calls
from gen.rig.contract.engine import RecordedEngine
from gen.rig.errors import RigError
from gen.rig.journal import step
from gen.rig.model import prompt_for

if TYPE_CHECKING:
    from gen.rig.contract.cluster import AnyConnector


class Router:
    name = "router"

    def __init__(self, cluster: AnyConnector, prompt_tokens: int, decode_tokens: int) -> None:
        self.journal, self._cluster = cluster.journal, cluster
        self._first, self._last = cluster.engines[0], cluster.engines[-1]
        self._prompt_tokens, self._decode_tokens = prompt_tokens, decode_tokens
        self._salt = uuid.uuid4().hex  # A store may outlive the test, and the run.
        self._computed_by: dict[str, Calls] = {}
        self.places: dict[str, RecordedEngine] = {}
        self.dropped: set[str] = set()

    @step
    def submit(self, name: str) -> None:
        self.send(name, name, self._prompt_tokens, self._decode_tokens)

    def send(self, name: str, prompt_of: str, length: int, decode_tokens: int = 1) -> None:
        if name in self.places:
            raise RigError(f"there is a request {name!r} already")
        engine = self.places[name] = self._first
        prompt = prompt_for(f"{self._salt} {prompt_of}", length)
        params = {"do_remote_decode": True, "do_remote_prefill": False}
        if self._first is self._last:
            engine.add(name, prompt, None, decode_tokens)
        else:
            engine.add(name, prompt, params)
        calls = self.calls_of(name)
        calls.source = self._computed_by.get(prompt_of)
        self._computed_by.setdefault(prompt_of, calls)

    @step
    def hand_off(self, name: str) -> None:
        """With whatever P answered: a connector that shares a store needs no parameters."""
        if name not in self.in_hand:
            return
        source, params = self.calls_of(name), self._first.answers_by_name[name].kv_transfer_params
        self.places[name] = self._last
        prompt = self._first.prompts[self._first.request_id(name)]
        self._last.add(name, prompt, params, self._decode_tokens)
        self.calls_of(name).source, self.calls_of(name).is_handed_off = source, bool(params)

    @step
    def abort(self, name: str) -> None:
        """The client leaves, and an answer that P has given goes nowhere."""
        self._cluster.note_phase(name)
        if self.places[name] is not self._last:
            self.dropped.add(name)
        self.places[name].abort(name)

    def calls_of(self, name: str) -> Calls:
        return self.places[name].calls[self.places[name].request_id(name)]

    @property
    def in_hand(self) -> list[str]:
        return [
            name
            for name, engine in self.places.items()
            if engine is not self._last
            and name not in self.dropped
            and name in engine.answers_by_name
        ]

    @property
    def abandoned(self) -> set[str]:
        """By their ids on P: no connector can know that no reader will come for these."""
        answered = self.dropped & self._first.answers_by_name.keys()
        return {self._first.request_id(name) for name in answered}
