"""The servers of one run: how each is started, the one with no connector, and those kept."""

from __future__ import annotations

import contextlib
import json
import math
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gen.rig import environment
from gen.rig.errors import RigError
from gen.rig.model import prompt_for
from gen.rig.serve import launch, models
from gen.rig.serve.completions import TOLERANCE, Completion, Token
from gen.rig.serve.server import Server
from gen.rig.serve.words import Words

if TYPE_CHECKING:
    from gen.rig.serve.engine import Gated
    from gen.rig.vllm.engine_core import EngineSettings

_REFERENCE_TOKENS = 1024


class Fleet(contextlib.ExitStack):
    def __init__(self, model: Path | None) -> None:
        super().__init__()
        launch.prepare()
        if not model:
            model = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="kvspec-")))
            models.write_tiny(model)
        self.model, self.words = model, Words(model)
        self._kept: tuple[object, list[Gated]] = None, []  # what they suit, and the servers
        self._reference: Server | None = None
        self._is_reference_up = False
        self._expected: dict[tuple[int, ...], list[Token]] = {}  # by length and prompt

    def start(
        self, name: str, settings: EngineSettings, variables: dict[str, str], stand_ins: list[str]
    ) -> Server:
        tokens, budget = settings.blocks * settings.block_size, settings.token_budget
        options = {
            "block-size": settings.block_size,
            "num-gpu-blocks-override": settings.blocks + 1,  # One is the null block.
            "max-model-len": tokens,
            "max-num-batched-tokens": budget,
            "max-num-seqs": settings.max_num_seqs,
            "tensor-parallel-size": settings.ranks,
            "pipeline-parallel-size": settings.stages,
            "async-scheduling": settings.is_async,
            "enable-prefix-caching": settings.caches_prefixes,
            "kv-transfer-config": settings.kv_transfer_config,
        }
        self._start_reference()
        return self._start(name, options, variables, stand_ins)

    def keep(self, suits: object, servers: list[Gated]) -> None:
        self._kept = suits, servers

    def take_kept(self, wanted: object) -> list[Gated]:
        """The last test's servers, if they suit. Else they are closed."""
        (suits, kept), self._kept = self._kept, (None, [])
        if suits == wanted:
            return kept
        for each in kept:
            each.server.close()
        return []

    def answer(self, prompt: list[int], tokens: int) -> list[Token]:
        """The one that a server with no connector gives."""
        self._check_model()
        return self._answer(prompt, tokens)

    def _check_model(self) -> None:
        ours, other = prompt_for("a probe"), prompt_for("another probe")
        first, second = (self._answer(each, 1)[0] for each in (ours, other[:-1] + ours[-1:]))
        if math.dist(first.logprobs, second.logprobs) < 10 * TOLERANCE:
            raise RigError(f"{self.model} answers alike whatever its KV, so wrong KV would pass")

    def _answer(self, prompt: list[int], tokens: int) -> list[Token]:
        reference = self._start_reference()
        if (key := (tokens, *prompt)) not in self._expected:
            if not self._is_reference_up:
                reference.wait_until_up()
                self._is_reference_up = True
            answer = Completion(reference, [self.words.sent_for(prompt)], max_tokens=tokens).read()
            if answer.error:
                raise reference.failure(f"gave no answer: {answer.error}")
            self._expected[key] = answer.choices[0]
        return self._expected[key]

    def _start_reference(self) -> Server:
        if not self._reference:
            options = {
                "block-size": 32,
                "num-gpu-blocks-override": _REFERENCE_TOKENS // 32 + 1,
                "max-model-len": _REFERENCE_TOKENS,
                "max-num-seqs": 1,
                "async-scheduling": False,
                "enable-prefix-caching": False,
            }
            self._reference = self._start("the reference", options, {}, [])
        return self._reference

    def _start(
        self, name: str, options: dict[str, Any], variables: dict[str, str], stand_ins: list[str]
    ) -> Server:
        options = options | {
            "dtype": "float32",  # With less, rounding would look like wrong KV.
            "distributed-executor-backend": "mp",
            "enforce-eager": True,
            # It spares the profile run. The override sets the size.
            "kv-cache-memory-bytes": 2**28,
            "skip-tokenizer-init": True,
            "disable-uvicorn-access-log": True,
        }
        if environment.device() == "cpu":
            options["compilation-config"] = {"custom_ops": ["none"]}
        else:  # vLLM uses only the bytes above, but wants this share of the GPU to be free.
            options["gpu-memory-utilization"] = 0.01
        arguments = [str(self.model)]
        for option, value in options.items():
            is_flag = isinstance(value, bool)
            arguments.append(f"--no-{option}" if is_flag and not value else f"--{option}")
            arguments += [] if is_flag else [value if isinstance(value, str) else json.dumps(value)]
        self.callback((server := Server(name, arguments, variables, stand_ins)).close)
        return server
