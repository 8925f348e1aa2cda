"""Lets connectors that are written for CUDA run in a server on a CPU."""

import contextlib
import importlib
from typing import Any
from unittest import mock

import torch

from gen.rig import environment
from gen.rig.vllm.stand_ins import Finished


def install(stack: contextlib.ExitStack) -> None:
    if environment.device() == "cpu":
        devices: dict[str, Any] = {
            "current_device_index": lambda: 0,
            "set_device_index": lambda _: None,
        }
        stack.enter_context(mock.patch.multiple(torch.accelerator, **devices))
        # vLLM's own placeholders cannot time a copy.
        stack.enter_context(mock.patch.multiple(torch.cuda, Event=Finished))
        stack.enter_context(mock.patch.object(torch, "Event", Finished))
        importlib.import_module("gen.rig.vllm.host_runtime")
