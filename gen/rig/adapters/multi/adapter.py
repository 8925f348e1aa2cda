"""MultiConnector under the contract."""

from collections import Counter
from typing import Any

from gen.rig.contract.built_in import BuiltIn
from gen.rig.contract.children import ChildrenAdapter
from gen.rig.factory.multi import CACHES

_LAG = 4  # releases of a request, for each that its late child gets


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

    def release(self, request_id: str) -> None:
        """One child is late for each request, so that the children report in different steps."""
        count = len(self.children)
        late = self._late.setdefault(request_id, len(self._late) % count)
        self._releases[request_id] += 1
        for index, child in enumerate(self.children):
            if index != late or count == 1 or self._releases[request_id] % _LAG == 0:
                child.release(request_id)
