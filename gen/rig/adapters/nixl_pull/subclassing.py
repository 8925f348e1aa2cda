"""Puts subclasses of a NIXL connector and of its two halves in the place of vLLM's."""

import sys
import types
from collections.abc import Iterable
from typing import Any

# vLLM must be able to import it, and the leak check skips the objects of the rig's own modules.
_MODULE = "kvspec_fixed"


def combined(connector: Any, scheduler: type, worker: type, parts: Iterable[type]) -> type:
    """Each part is a subclass of one of the three."""
    parts = list(dict.fromkeys(parts))

    def joined(shipped: type) -> Any:
        bases = (*(part for part in parts if issubclass(part, shipped)), shipped)
        return type(f"Fixed{shipped.__name__}", bases, {"__module__": _MODULE})

    def __init__(self: Any, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        # The shipped constructor names its halves' classes, so this skips to the one above it.
        super(connector, self).__init__(vllm_config, role, kv_cache_config)
        is_worker = role.name == "WORKER"
        half = joined(worker if is_worker else scheduler)
        name = "connector_worker" if is_worker else "connector_scheduler"
        setattr(self, name, half(vllm_config, self.engine_id, kv_cache_config))

    fixed: Any = joined(connector)
    fixed.__init__ = __init__
    setattr(sys.modules.setdefault(_MODULE, types.ModuleType(_MODULE)), fixed.__name__, fixed)
    return fixed  # type: ignore[no-any-return]
