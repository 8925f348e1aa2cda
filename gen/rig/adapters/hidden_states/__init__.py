"""ExampleHiddenStatesConnector only saves, so the rig reads its files as a client would.

The model's last layer stands in for the one that keeps hidden states.
"""

import contextlib
import copy
import fcntl
import functools
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import safetensors
import torch
from vllm.distributed.kv_transfer.kv_connector.v1 import example_hidden_states_connector as module

from gen.rig import environment
from gen.rig.contract.built_in import BuiltIn
from gen.rig.engine import Engine
from gen.rig.model import Work
from gen.rig.monitors.calls import watch

_FULL = "Error while serializing: I/O error: No space left on device (os error 28)"


def install(stack: contextlib.ExitStack, config: dict[str, Any]) -> dict[str, Any]:
    kind = module.ExampleHiddenStatesConnector
    init = kind.__init__

    def init_with_a_drafter(self: Any, vllm_config: Any, *arguments: Any) -> None:
        vllm_config = copy.copy(vllm_config)
        drafter = SimpleNamespace(hf_config=SimpleNamespace())
        vllm_config.speculative_config = SimpleNamespace(draft_model_config=drafter)
        init(self, vllm_config, *arguments)
        stack.callback(self._executor.shutdown)

    def last_layer(vllm_config: Any, kind: type, names: list[str]) -> dict[str, None]:
        return {max(names): None}

    stack.enter_context(mock.patch.object(kind, "__init__", init_with_a_drafter))
    stack.enter_context(mock.patch.object(module, "get_layers_from_vllm_config", last_layer))
    if environment.device() == "cpu":
        empty_like = torch.empty_like
        unpinned = lambda *a, pin_memory=False, **k: empty_like(*a, **k)  # noqa: E731
        stack.enter_context(mock.patch.object(torch, "empty_like", unpinned))
    return config


class HiddenStatesAdapter(BuiltIn):
    def start(self) -> None:
        self._paths: dict[str, str] = {}  # of the answers whose file has yet to be read
        self.faults.wrap(
            module,
            "save_file",
            raises=lambda: safetensors.SafetensorError(_FULL),
            hurts=lambda tensors, path: [Path(path).stem],
        )

    def configure(self, config: dict[str, Any], loads: str) -> None:
        self.extra(config).setdefault("shared_storage_path", str(self.folder))

    def attach_ranks(self, scheduler_half: Any, worker_halves: list[Any]) -> None:
        read = functools.partial(self._read_files, self.cluster.engines[-1])
        watch(scheduler_half, "request_finished", after=self._answered)
        watch(scheduler_half, "update_connector_output", after=read)

    def _answered(self, answer: Any, request: Any, *_: Any) -> None:
        if str(request.get_finished_reason()) in ("length", "stop"):
            self._paths[request.request_id] = answer[1]["hidden_states_path"]

    def _read_files(self, engine: Engine, _: None, output: Any) -> None:
        for request_id in self._paths.keys() & (output.finished_sending or ()):
            path = self._paths.pop(request_id)
            with Path(f"{path}.lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH)
            if not Path(path).exists() and engine.names[request_id] in engine.journal.excused:
                continue
            if not (Path(path).exists() and _has_its_states(path, engine, request_id)):
                engine.contents.report("RightKV", f"{request_id} gets no file of its own states")
            module.cleanup_hidden_states(path)


def _has_its_states(path: str, engine: Engine, request_id: str) -> bool:
    prompt, layer = engine.prompts[request_id], engine.worker.cache.layers[-1]
    work = Work(request_id, prompt, [[0] * len(prompt)], 0, len(prompt))
    found = module.load_hidden_states(path)["hidden_states"].numpy()
    return np.array_equal(found[..., :-1], layer.computed(work).values[..., :-1])
