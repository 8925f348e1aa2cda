"""Imports vllm-ascend's connector on a machine that has no NPU.

Only `torch_npu` and `torch.npu` are stood in for. With one rank on each side the connector calls no
NPU kernel: it names a few types, and asks which device it is on.
"""

import functools
import importlib.util
import sys
from types import ModuleType, SimpleNamespace
from unittest import mock

import torch
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

from gen.rig.errors import RigError

CONNECTOR_NAME = "MooncakeConnectorV1"
TORCH_NPU = SimpleNamespace(Stream=object, current_device=lambda: 0, set_device=lambda _: None)
_PATH = "vllm_ascend.distributed.kv_transfer.kv_p2p.mooncake_connector"
_OLD_PATH = "vllm_ascend.distributed.mooncake_connector"


@functools.cache
def connector_module() -> ModuleType:
    importlib.import_module("vllm.v1.engine.core")  # It must not take this for an NPU machine.
    names = ("torch_npu", "torch_npu.npu", "torch_npu.npu.streams")
    sys.modules.update({name: ModuleType(name) for name in names})
    vars(sys.modules["torch_npu.npu.streams"])["Event"] = object
    try:
        with mock.patch.object(torch, "npu", TORCH_NPU, create=True):
            path = _OLD_PATH if importlib.util.find_spec(_OLD_PATH) else _PATH
            # Not by vllm-ascend's register_connector, which also patches vLLM for an NPU.
            KVConnectorFactory.register_connector(CONNECTOR_NAME, path, "MooncakeConnector")
            return importlib.import_module(path)
    except ImportError as error:
        raise RigError(
            f"cannot import vllm-ascend's connector: {error}; `python -m gen.matrix` installs it"
        ) from error
    finally:
        for name in names:
            del sys.modules[name]
