"""What is in front of the engine, and how far each request had come when its client left."""

import enum
from collections.abc import Callable
from typing import Any

from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.journal import step
from gen.rig.model import prompt_for


class Phase(enum.Enum):
    BEFORE_ANSWER = enum.auto()
    AFTER_ANSWER = enum.auto()
    DURING_LOAD = enum.auto()


class Router:
    name = "router"

    def __init__(self, engine: Engine) -> None:
        self.journal, self._engine = engine.journal, engine
        self.aborted_in: set[Phase] = set()
        # By request id, from the lookup to the end of the load, as the scheduler's calls tell it.
        self._phases: dict[str, Phase] = {}
        self._after("get_num_new_matched_tokens", self._looked_up)
        self._after("update_state_after_alloc", self._allocated)
        self._after("update_connector_output", self._reported)

    @property
    def awaits_load(self) -> bool:
        return bool(self._phases.keys() & self._engine.live)

    @step
    def submit(self, name: str, prompt: str | None = None) -> None:
        """The prompt is the request's own, or that of the one named. It is one whole chunk."""
        if self._engine.request_id(name) in self._engine.prompts:
            raise RigError(f"there is a request {name!r} already")
        self._engine.add(name, prompt_for(prompt or name, self._engine.worker.block_size), None)

    @step
    def abort(self, name: str) -> None:
        if phase := self._phases.get(self._engine.request_id(name)):
            self.aborted_in.add(phase)
        self._engine.abort(name)

    def _after(self, hook: str, observe: Callable[..., None]) -> None:
        connector = self._engine.core.scheduler.connector
        real = getattr(connector, hook)

        def observed(*args: Any) -> Any:
            result = real(*args)
            observe(result, *args)
            return result

        setattr(connector, hook, observed)

    def _looked_up(self, answer: tuple[int | None, bool], request: Any, *_: Any) -> None:
        phase = Phase.BEFORE_ANSWER if answer[0] is None else Phase.AFTER_ANSWER
        self._phases[request.request_id] = phase

    def _allocated(self, _: None, request: Any, blocks: Any, external_tokens: int) -> None:
        self._phases.pop(request.request_id, None)
        if external_tokens:
            self._phases[request.request_id] = Phase.DURING_LOAD

    def _reported(self, _: None, output: Any) -> None:
        for request_id in output.finished_recving or ():
            self._phases.pop(request_id, None)
