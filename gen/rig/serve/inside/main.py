"""The start of a server's first process. All that is imported here is shared by every server."""

import contextlib
import functools
import gc
import importlib.metadata
import logging
import os
import pkgutil
import sys
from collections.abc import Callable
from multiprocessing import context, resource_tracker
from typing import Any

from gen.rig import environment

environment.inherit_device()
if environment.device() == "cpu":
    importlib.import_module("gen.rig.serve.inside.cpu").install()

from vllm.entrypoints.cli import main as command

from gen.rig.serve.inside import gates

# vLLM imports these as it starts. A release that lacks one only starts more slowly.
_IMPORTED_LATER = """
    gen.rig.monitors.leaks gen.rig.serve.inside.blocks gen.rig.vllm.engine_core
    gen.rig.serve.inside.mooncake vllm.distributed.kv_transfer.kv_connector.v1.nixl.connector
    vllm.distributed.kv_transfer.kv_connector.v1.mooncake.mooncake_connector
    vllm.entrypoints.cli.benchmark.main vllm.entrypoints.cli.launch vllm.entrypoints.cli.openai
    vllm.entrypoints.cli.run_batch vllm.entrypoints.cli.serve vllm.entrypoints.anthropic.api_router
    vllm.entrypoints.generate.structured_decisions.api_router vllm.model_executor.models.llama
    vllm.model_executor.layers.quantization.online.base
    vllm.model_executor.models.transformers.causal
"""
for _name in _IMPORTED_LATER.split():
    with contextlib.suppress(ImportError):
        importlib.import_module(_name)
# NIXL's check of its version reads the files of every installed package.
importlib.metadata.packages_distributions = dict(importlib.metadata.packages_distributions()).copy
gc.freeze()  # Else each server's collector would copy every page.


def serve(arguments: list[str], variables: dict[str, str], stand_ins: list[str]) -> None:
    """Run `vllm serve`. Each of the stand-ins names a function that takes an ExitStack."""
    os.environ.update(variables)
    sys.argv = ["vllm", "serve", *arguments]
    _with_gates(os.getpid(), stand_ins, command.main)


def _with_gates(
    api_server: int, stand_ins: list[str], run: Callable[..., Any], /, *args: Any, **keywords: Any
) -> None:
    """A forked process inherits all this. A spawned one, as on a GPU, begins here too."""
    # The tracker is pytest's. The test unlinks shared memory itself, once all have opened it.
    resource_tracker.register = resource_tracker.unregister = lambda *_: None
    gates.install(api_server)

    @gates.around(context.SpawnProcess, "__init__")
    def _(real: Any, *given: Any, target: Any, **named: Any) -> None:
        real(*given, target=functools.partial(_with_gates, api_server, stand_ins, target), **named)

    # Its warm-up would put a traceback in every log, since the servers have no tokenizer.
    logging.getLogger("vllm.renderers.base").disabled = True
    with contextlib.ExitStack() as stack:
        for name in stand_ins:
            pkgutil.resolve_name(name)(stack)
        run(*args, **keywords)
