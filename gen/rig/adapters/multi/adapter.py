"""MultiConnector under the contract."""

from collections import Counter
from typing import TYPE_CHECKING, Any, cast

from gen.rig.adapters.multi.holds import HoldMonitor
from gen.rig.contract.built_in import BuiltIn
from gen.rig.contract.children import ChildrenAdapter
from gen.rig.factory.multi import CACHES

if TYPE_CHECKING:
    from gen.rig.contract.transport import AnyConnector

_LAG = 4  # releases of a request, for each that its late child gets
_LAG_IF_HELD = 3  # Where no thread is waited for, a longer one could pass for rest.


class MultiAdapter(ChildrenAdapter):
    def start(self) -> None:
        self._releases: Counter[str] = Counter()
        self._late: dict[str, int] = {}

    def adapter_of(self, config: dict[str, Any]) -> BuiltIn:
        if config.get("kv_connector_module_path") != CACHES:
            return super().adapter_of(config)
        from gen.rig.adapters.multi.caches import CacheAdapter  # Older releases cannot import it.

        return CacheAdapter(self.cluster)

    def configure(self, config: dict[str, Any], loads: str) -> None:
        if policy := self.options.get("load_policy"):
            self.extra(config)["load_policy"] = policy
        super().configure(config, loads)
        self.holds_everything = all(child.holds_everything for child in self.children)
        cast("AnyConnector", self.cluster.transport).holds_everything = self.holds_everything

    def attach_ranks(self, scheduler_half: Any, worker_halves: list[Any]) -> None:
        super().attach_ranks(scheduler_half, worker_halves)
        for worker_half in worker_halves:
            HoldMonitor(self.cluster.engines[-1], scheduler_half, worker_half)

    def release(self, request_id: str) -> None:
        """One child is late for each request, so that the children report in different steps."""
        count, lag = len(self.children), _LAG_IF_HELD if self.holds_everything else _LAG
        late = self._late.setdefault(request_id, len(self._late) % count)
        self._releases[request_id] += 1
        for index, child in enumerate(self.children):
            if index != late or count == 1 or self._releases[request_id] % lag == 0:
                child.release(request_id)
