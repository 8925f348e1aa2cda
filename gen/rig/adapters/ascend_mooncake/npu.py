"""Imports vllm-ascend's connector on a machine that has no NPU.

Only `torch_npu` and `torch.npu` are stood in for, and only by the types that annotations name: with
one rank on each side, the connector calls no NPU kernel.
"""

import functools
import importlib
import sys
from types import ModuleType, SimpleNamespace
from unittest import mock

import torch

from gen.rig.errors import RigError

CONNECTOR_NAME = "MooncakeConnectorV1"
CONNECTOR_MODULE = "vllm_ascend.distributed.mooncake_connector"


@functools.cache
def connector_module() -> ModuleType:
    importlib.import_module("vllm.v1.engine.core")  # It must not take this for an NPU machine.
    names = ("torch_npu", "torch_npu.npu", "torch_npu.npu.streams")
    sys.modules.update({name: ModuleType(name) for name in names})
    vars(sys.modules["torch_npu.npu.streams"])["Event"] = object
    try:
        with mock.patch.object(torch, "npu", SimpleNamespace(Stream=object), create=True):
            importlib.import_module("vllm_ascend").register_connector()
            return importlib.import_module(CONNECTOR_MODULE)
    except ImportError as error:
        raise RigError(
            f"cannot import {CONNECTOR_MODULE}: {error}; `python -m gen.matrix` installs it"
        ) from error
    finally:
        for name in names:
            del sys.modules[name]
