"""An engine around any connector, and how far each of its requests has come."""

from gen.rig.clock import Clock
from gen.rig.contract.calls import Recorder
from gen.rig.contract.contents import LayerMonitor
from gen.rig.engine import Engine
from gen.rig.journal import Journal
from gen.rig.vllm import engine_core

PHASES = ("queued", "looked_up", "loading", "loaded", "computing", "decoding", "finished")


class RecordedEngine(Engine):
    contents: LayerMonitor

    def __init__(
        self, name: str, settings: engine_core.EngineSettings, clock: Clock, journal: Journal
    ) -> None:
        super().__init__(name, settings, clock, journal)
        self.contents = self.device.contents = LayerMonitor(
            name, journal, self.worker, self.prompts
        )
        self.calls = Recorder(self.core.scheduler.connector).calls

    @property
    def is_in_pass(self) -> bool:
        return bool(self._turn)

    def phase_of(self, name: str) -> str:
        request_id = self.request_id(name)
        status, calls = engine_core.statuses(self.core).get(request_id), self.calls[request_id]
        if status == "waiting":
            return "looked_up" if calls.unallocated else "queued"
        if status == "loading":
            return "loading" if calls.is_loading else "loaded"
        if status == "running":
            return "computing" if self.is_in_pass else "decoding"
        return "queued" if request_id in self.live else "finished"  # still in the input queue

    def close(self) -> None:
        """Both halves stop here, where the watchdog sees them, and before the adapter closes."""
        if self._turn:
            self._turn.throw()
        self.core.model_executor.shutdown()
        self.core.scheduler.shutdown()
