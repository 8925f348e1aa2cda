"""Starts the connector once before any test, so that bad input gets one message."""

import contextlib
import importlib
import json
import traceback
from collections.abc import Iterator
from pathlib import Path

from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

from gen.rig import isolation
from gen.rig.cluster import Cluster
from gen.rig.contract.target import Target
from gen.rig.contract.transport import AnyConnector
from gen.rig.contract.watchdog import Hang
from gen.rig.errors import RigError


def check(target: Target) -> None:
    with _explained("vLLM refuses --kv-transfer-config"):
        config = KVTransferConfig(**target.config)
    if module := config.kv_connector_module_path:
        with _explained(f"kv_connector_module_path {module!r} cannot be imported", place=True):
            importlib.import_module(module)
    elif target.name not in (known := sorted(KVConnectorFactory._registry)):
        raise RigError(
            f"unknown connector {target.name!r}; give its kv_connector_module_path,"
            f" or choose from: {', '.join(known)}"
        )
    if '"MooncakeConnector"' in json.dumps(target.config):  # A MultiConnector's child too.
        isolation.require_only_loopback()
    with _explained(f"{target.name} cannot be loaded"):
        KVConnectorFactory.get_connector_class(config)
    with (
        _explained(f"{target.name} cannot start", place=True),
        Cluster(AnyConnector, target) as cluster,
    ):
        cluster.start(pair=config.kv_role != "kv_both")


@contextlib.contextmanager
def _explained(what: str, place: bool = False) -> Iterator[None]:
    try:
        yield
    except Hang as error:
        raise RigError(f"{what}: {error}") from None
    except (Exception, SystemExit) as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        has_place = place and not last.filename.startswith("<")
        where = f", in {last.name} ({Path(last.filename).name}:{last.lineno})" * has_place
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise RigError(f"{what}: {cause}{where}") from None
