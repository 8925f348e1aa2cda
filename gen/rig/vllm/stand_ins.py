"""Stands in, for every connector, for what a server has and the rig's one process lacks."""

import contextlib
import os
import pkgutil
from typing import Any
from unittest import mock

import torch

from gen.rig import environment, factory
from gen.rig.clock import Clock
from gen.rig.factory.source import vllm_has
from gen.rig.vllm import engine_core
from gen.rig.vllm.engine_core import EngineSettings

# Before this module, Offloading's worker half numbered the jobs and gave them to handlers.
OFFLOADING_HAS_JOBS = vllm_has("v1/kv_offload/base.py")
OFFLOADING_HAS_RUNTIMES = vllm_has("v1/kv_offload/cpu/platforms/factory.py")


class Finished:
    """A CUDA stream or event on a CPU, where all work is over by the time that its call returns."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    cuda_stream = 0
    record = wait = wait_event = wait_stream = synchronize = __init__

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, 0

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: Any) -> float:
        return 1.0

    def record_event(self, event: Any = None) -> Any:
        return event or self


def install(stack: contextlib.ExitStack, clock: Clock) -> None:
    """Patch vLLM and torch until the stack closes."""
    engine_core.patch(stack, clock)
    if environment.device() == "cpu":
        streams: dict[str, Any] = dict.fromkeys(("Event", "Stream", "current_stream"), Finished)
        stack.enter_context(
            mock.patch.multiple(torch.cuda, stream=contextlib.nullcontext, **streams)
        )
        stack.enter_context(mock.patch.object(torch, "Event", Finished))
        devices: dict[str, Any] = dict.fromkeys(("set_device_index", "synchronize"), Finished)
        devices |= {"current_device_index": lambda: 0, "current_stream": Finished}
        stack.enter_context(mock.patch.multiple(torch.accelerator, **devices))


def with_free_ports(stack: contextlib.ExitStack, settings: EngineSettings) -> EngineSettings:
    """The engines are on one host. NIXL reads its port from the environment as it is built."""
    port = {"VLLM_NIXL_SIDE_CHANNEL_PORT": str(environment.free_port())}
    stack.enter_context(mock.patch.dict(os.environ, port))
    return settings.with_config(kv_port=environment.free_port())


def for_this_device(stack: contextlib.ExitStack, config: dict[str, Any]) -> dict[str, Any]:
    """The config, changed so that the connectors in it can run without CUDA."""
    if (entry := factory.entry_of(config)) and entry.stand_ins:
        return dict(pkgutil.resolve_name(entry.stand_ins)(stack, config))
    extra = dict(config.get("kv_connector_extra_config") or {})
    if children := factory.children_of(config):
        extra["connectors"] = [for_this_device(stack, child) for child in children]
    return config | {"kv_connector_extra_config": extra}
