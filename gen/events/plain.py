"""The little that an event keeps of vLLM's objects. Nothing else may be copied from a request."""

import numbers
import sys
from typing import Any

UNKNOWN = "?"
_LONGEST_ID = 256  # A client can put anything in kv_transfer_params.
_MOST_BLOCKS = 2**16


def params(given: object) -> dict[str, Any] | None:
    """Of kv_transfer_params, only the keys that say who hands which blocks to whom."""
    if not isinstance(given, dict) or not given:
        return None
    kept: dict[str, Any] = {}
    for key in ("do_remote_prefill", "do_remote_decode"):
        if key in given:
            kept[key] = bool(given[key])
    for key in ("remote_engine_id", "remote_request_id", "transfer_id"):
        if isinstance(value := given.get(key), str):
            kept[key] = text(value)
    if (blocks := block_ids(given.get("remote_block_ids"))) is not None:
        kept["remote_block_ids"] = blocks
    return kept


def text(given: object) -> str:
    """An id that came from a peer or a client."""
    return given if isinstance(given, str) and len(given) <= _LONGEST_ID else UNKNOWN


def results(given: Any) -> dict[str, list[str]]:
    """What a worker's poll has returned. To read an iterator would use it up."""
    if isinstance(given, (tuple, list)) and len(given) == 2:
        (sent, received), failed = given, None
    else:
        received = getattr(given, "finished_recving", None)
        sent = getattr(given, "finished_sending", None)
        failed = getattr(given, "failed_recving", None)
    return {"received": _ids(received), "sent": _ids(sent), "failed": _ids(failed)}


def _ids(given: Any) -> list[str]:
    return sorted(given) if isinstance(given, (set, list)) else []


def block_ids(given: object) -> list[int] | None:
    """One list for all cache groups, or None if these are no block ids."""
    if not isinstance(given, (list, tuple)):
        return None
    blocks: list[Any] = []
    for each in given if given and isinstance(given[0], (list, tuple)) else [given]:
        if not isinstance(each, (list, tuple)) or len(blocks) + len(each) > _MOST_BLOCKS:
            return None
        blocks += each
    return blocks if set(map(type, blocks)) <= {int} else None


def number(given: object) -> int | float | None:
    if type(given) is int or given is None:  # To ask an abstract class takes far longer.
        return given
    if isinstance(given, numbers.Integral):
        return int(given)
    return float(given) if isinstance(given, numbers.Real) else None


def engine(config: Any, connector: Any) -> dict[str, Any]:
    """What the schedulers and workers of one engine have in common."""
    transfer = getattr(config, "kv_transfer_config", None)
    return {
        "engine": str(getattr(transfer, "engine_id", "")),
        "connector": type(connector).__name__,
        "children": [type(each).__name__ for each in with_children(connector)[1:]],
        "vllm": str(getattr(sys.modules.get("vllm"), "__version__", "")),
    }


def with_children(connector: Any) -> list[Any]:
    """A MultiConnector has others, which may have others."""
    children = getattr(connector, "_connectors", None)
    children = children if isinstance(children, list) else []
    return [connector, *(each for child in children for each in with_children(child))]
