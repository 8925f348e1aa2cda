"""The worker for releases from before the runner's connector glue. It has no connector half."""

from collections.abc import Callable
from typing import Any

from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT

from gen.rig.errors import RigError
from gen.rig.model import Work
from gen.rig.vllm.executor import SpecWorker


class Worker(SpecWorker):
    has_connector = False

    def determine_available_memory(self) -> int:
        """Exactly the pool's size, since num_gpu_blocks_override may be ignored."""
        block = sum(spec.page_size_bytes for spec in self.get_kv_cache_spec().values())
        return int(block * self.config.cache_config.num_gpu_blocks_override)

    def initialize_from_config(self, configs: list[Any]) -> None:
        _, self.cache = self.allocate(configs[0].num_blocks)

    def plan(self, scheduled: Any) -> list[Work]:
        if scheduled.num_scheduled_tokens:
            raise RigError("on this release the rig has only the scheduler half: nothing can run")
        return []

    def run(self, scheduled: Any, batch: list[Work]) -> Callable[[], Any]:
        return lambda: EMPTY_MODEL_RUNNER_OUTPUT
