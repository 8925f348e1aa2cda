"""OffloadingConnector under the contract."""

from typing import Any

from gen.rig import environment
from gen.rig.adapters.offloading import installed, options
from gen.rig.adapters.offloading.held_jobs import HeldJobs
from gen.rig.contract.built_in import BuiltIn
from gen.rig.engine import Engine
from gen.rig.vllm.stand_ins import OFFLOADING_HAS_RUNTIMES


class OffloadingAdapter(BuiltIn):
    def start(self) -> None:
        self._held: list[HeldJobs] = []
        self._halves: dict[Engine, tuple[Any, Any]] = {}

    def configure(self, config: dict[str, Any], loads: str) -> None:
        extra = options.applied(self.extra(config), self.cluster, self.folder)
        if loads == "sync" and installed.HAS_SYNC_LOADS:
            extra.setdefault("sync_load_budget_bytes", 2**30)
        config["kv_connector_extra_config"] = extra

    def attach_ranks(self, scheduler_half: Any, worker_halves: list[Any]) -> None:
        engine = self.cluster.engines[-1]
        self._held.append(HeldJobs(engine, self.faults, scheduler_half, worker_halves))
        self._halves[engine] = scheduler_half, worker_halves[0]

    def release(self, request_id: str) -> None:
        for held in self._held:
            held.run(request_id)

    def fail(self, request_id: str) -> bool:
        held = self._held[-1]
        loads = [key for key, job in held.submitted(request_id).items() if not job.is_store]
        for job_id in loads * installed.reports_failures(self._halves[self.cluster.engines[-1]][1]):
            can_break = OFFLOADING_HAS_RUNTIMES or environment.device() == "cpu"
            (held.fail if can_break else held.report_failed)(job_id)
        return bool(loads)

    def count_locks(self) -> int:
        return sum(installed.busy_chunks(*halves) for halves in self._halves.values())

    def room(self, engine: Engine) -> int:
        return 0 if engine.settings.resets_connector else options.room(*self._halves[engine])

    def stores_answers(self, engine: Engine) -> bool:
        return options.stores_answers(self._halves[engine][1])

    def chunk_tokens(self, engine: Engine) -> int:
        return options.chunk_tokens(self._halves[engine][0])
