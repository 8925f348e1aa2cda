"""Reads the user's own deployment from the arguments that they give to `vllm serve`."""

import dataclasses
import importlib
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import mock

from gen.rig import factory, layouts, loading, real_models
from gen.rig.deployment import CHOICES, Deployment
from gen.rig.errors import RigError
from gen.run.deployments.space import Choices

OPTION = "--kv-serve"
_USUAL_BLOCK = 16  # vLLM's, on a GPU
_HONOURED = (
    *("model", "model_tag", "hf_config_path", "revision", "download_dir", "config"),
    *("kv_transfer_config", "block_size", "tensor_parallel_size", "async_scheduling"),
    *("enable_prefix_caching", "max_num_batched_tokens", "speculative_config", "enable_lora"),
    *("spec_method", "spec_model", "spec_tokens", "kv_offloading_size", "kv_offloading_backend"),
)
# These change which worker has which KV, so a run without them shows little of the deployment.
_DECISIVE = (
    "pipeline_parallel_size",
    "decode_context_parallel_size",
    "prefill_context_parallel_size",
)
_SIMPLE_OFFLOAD = "VLLM_USE_SIMPLE_KV_OFFLOAD"
_POLICY = "kv_load_failure_policy"
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_REDIRECTION = re.compile(r"[12&]?>>?(.*)")  # Its file is attached, or the next word.
_EAGLES = ("eagle", "eagle3", "mtp")


@dataclass(frozen=True)
class Served:
    config: dict[str, Any]  # as --kv-transfer-config takes it
    choices: Choices  # one for each of the engines' dimensions, and lengths that fit the blocks
    notes: list[str]  # what the rig could not honour
    gaps: list[str]  # likewise, of what leaves the deployment not shown


def read(commands: Sequence[str]) -> Served:
    """One command is for every engine, and two are P's and then D's. Raises RigError."""
    if len(commands) > 2:
        raise RigError(f"{OPTION} is given once, or twice for a P and a D")
    loading.import_vllm()
    parser = _parser()
    lines = [_split(parser, each) for each in commands]
    parsed = [_with_offloading(_parse(parser, words), variables) for variables, words in lines]
    first, last, usual = parsed[0], parsed[-1], vars(_parse(parser, []))
    if not all(e.kv_transfer_config and e.kv_transfer_config.kv_connector for e in parsed):
        raise RigError(f'{OPTION} needs a --kv-transfer-config that names a "kv_connector"')
    model = real_models.scale_down(_config_file(first))
    notes = [f"the model's {each}" for each in model.left_out]
    given = {
        name: value for each in parsed for name, value in vars(each).items() if value != usual[name]
    }
    gaps = [_flag(name, given[name]) for name in _DECISIVE if name in given]
    notes += [_flag(n, value) for n, value in given.items() if n not in (*_HONOURED, *_DECISIVE)]
    notes += sorted({name for variables, _ in lines for name in variables} - {_SIMPLE_OFFLOAD})
    notes += _only_of_decode(first, last)
    config, of_decode = (_transfer_config(e.kv_transfer_config) for e in (first, last))
    if _connectors(of_decode) != _connectors(config):
        gaps.append(f"D's own {' with '.join(_connectors(of_decode))}")
    if _POLICY in config or _POLICY in of_decode:  # It is D that loads.
        config[_POLICY] = last.kv_transfer_config.kv_load_failure_policy
    ranks = (first.tensor_parallel_size, last.tensor_parallel_size)
    if min(ranks) < 1:
        raise RigError(f"{OPTION}: --tensor-parallel-size is at least 1, not {min(ranks)}")
    if (scaled := _scaled(*ranks)) != ranks:
        notes.append(f"--tensor-parallel-size {ranks}, run as {scaled}")
    method, speculation = _speculative_method(first)
    # vLLM enlarges a hybrid's blocks until they hold a state.
    block = _USUAL_BLOCK * (1 + ("mamba" in model.model and "mla" in model.model))
    sizes = first.block_size or block, last.block_size or block
    fixed = {
        "model": model.model,
        "block_size": sizes,
        "kernel_block_size": None,
        "async_scheduling": first.async_scheduling is not False,
        "enable_prefix_caching": first.enable_prefix_caching is not False,
        "speculative_method": method,
        "tensor_parallel_size": scaled,
        _POLICY: last.kv_transfer_config.kv_load_failure_policy,
        "enable_kv_checksum": getattr(first.kv_transfer_config, "enable_kv_checksum", False),
        "max_num_batched_tokens": first.max_num_batched_tokens or Deployment.max_num_batched_tokens,
    }
    try:
        for side in (0, 1):
            Deployment(**fixed).model_of(side)
    except ValueError as error:
        raise RigError(f"{OPTION}: {error}") from None
    choices = {**{name: (value,) for name, value in fixed.items()}, **_requests(max(sizes), first)}
    return Served(config, choices, notes + speculation, gaps)


def _parser() -> Any:
    def refuse(message: str) -> NoReturn:
        raise RigError(f"vLLM refuses {OPTION}: {' '.join(message.split())}")

    try:
        kind = importlib.import_module("vllm.utils.argparse_utils").FlexibleArgumentParser
        arguments = importlib.import_module("vllm.entrypoints.common.cli_args")
    except ImportError as error:
        raise RigError(f"{OPTION} cannot import the parser of `vllm serve`: {error}") from None
    parser = kind()
    serve = arguments.make_arg_parser(parser.add_subparsers().add_parser("serve", add_help=False))
    parser.error = serve.error = refuse
    return parser


def _split(parser: Any, command: str) -> tuple[dict[str, str], list[str]]:
    """The variables and the arguments of a line that may be pasted from a shell script."""
    try:
        words = shlex.split(command.replace("\\\n", " "))
    except ValueError as error:
        parser.error(str(error))
    pairs = enumerate(itertools.pairwise(words), 2)
    start = next((at for at, (a, b) in pairs if (Path(a).name, b) == ("vllm", "serve")), 0)
    variables = {m[1]: m[2] for m in map(_ASSIGNMENT.fullmatch, words[:start]) if m}
    arguments, rest = [], itertools.takewhile(lambda w: w not in ("&", "|"), words[start:])
    for word in rest:
        if not (redirection := _REDIRECTION.fullmatch(word)):
            arguments.append(word)
        elif not redirection[1]:
            next(rest, None)
    return variables, arguments


def _parse(parser: Any, words: list[str]) -> Any:
    try:
        return parser.parse_args(["serve", *words])
    except (OSError, TypeError, ValueError) as error:
        parser.error(str(error))


def _with_offloading(arguments: Any, variables: dict[str, str]) -> Any:
    """vLLM makes the connector's config of --kv-offloading-size."""
    config = importlib.import_module("vllm.config")
    made = SimpleNamespace(cache_config=arguments, kv_transfer_config=arguments.kv_transfer_config)
    with mock.patch.dict(os.environ, {_SIMPLE_OFFLOAD: variables.get(_SIMPLE_OFFLOAD, "0")}):
        config.VllmConfig._post_init_kv_transfer_config(made)
    arguments.kv_transfer_config = made.kv_transfer_config
    return arguments


def _config_file(arguments: Any) -> Path:
    """Nothing is downloaded, so a model that has only a name must be in Hugging Face's cache."""
    name = arguments.hf_config_path or arguments.model_tag or arguments.model
    if Path(name).exists():
        return Path(name)
    hub = importlib.import_module("huggingface_hub")
    try:
        found = hub.try_to_load_from_cache(
            name, "config.json", arguments.download_dir, arguments.revision
        )
    except ValueError:  # It is no model's name either.
        found = None
    if not isinstance(found, str):
        raise RigError(
            f"{OPTION} finds no config.json of {name!r}, on disk or in Hugging Face's cache;"
            " add --hf-config-path with that file or its folder"
        )
    return Path(found)


def _transfer_config(parsed: Any) -> dict[str, Any]:
    """What the user gave, without the engine's id, of which the parser makes one up."""
    usual, given = dataclasses.asdict(type(parsed)()), dataclasses.asdict(parsed)
    return {
        key: value for key, value in given.items() if value != usual[key] and key != "engine_id"
    }


def _connectors(config: dict[str, Any]) -> list[str]:
    children = (name for each in factory.children_of(config) for name in _connectors(each))
    return [str(config.get("kv_connector")), *children]


def _only_of_decode(prefill: Any, decode: Any) -> Iterator[str]:
    """The two engines can differ only in their roles, ports, block sizes and ranks.

    Both get D's failure policy.
    """
    for name in _HONOURED:
        ours, theirs = (getattr(each, name, None) for each in (prefill, decode))
        if name == "kv_transfer_config":
            ignored = dict.fromkeys(("kv_role", "kv_port", _POLICY))
            ours, theirs = (_transfer_config(each) | ignored for each in (ours, theirs))
        if ours != theirs and name not in ("block_size", "tensor_parallel_size"):
            yield f"D's own {_flag(name, None)}, as it gets P's"


def _scaled(prefill: int, decode: int) -> tuple[int, int]:
    """The rig's model has two KV heads. The side that has more ranks still has."""
    if prefill == decode:
        return min(prefill, layouts.HEADS), min(decode, layouts.HEADS)
    return (layouts.HEADS, 1) if prefill > decode else (1, layouts.HEADS)


def _speculative_method(arguments: Any) -> tuple[str | None, list[str]]:
    """With a model of its own a drafter has KV, as EAGLE has. Otherwise it is like ngram."""
    flags = {key: getattr(arguments, f"spec_{key}", None) for key in ("method", "model")}
    config = (arguments.speculative_config or {}) | {k: v for k, v in flags.items() if v}
    if not config:
        return None, []
    method = str(config.get("method"))
    has_kv = (
        method in _EAGLES or method.endswith("_mtp") or (config.get("model") or "ngram") != "ngram"
    )
    run_as = "eagle" if has_kv else "ngram"
    return run_as, [f"--speculative-config, run as {run_as} with the rig's own number of drafts"]


def _requests(block: int, arguments: Any) -> Choices:
    """The usual lengths, each as far from a block's end as it is with the usual block."""

    def fitted(tokens: int) -> int:
        blocks = round(tokens / layouts.BLOCK_SIZE)
        return blocks * block + tokens - blocks * layouts.BLOCK_SIZE

    keys = tuple(each for each in CHOICES["extra_key"] if each != "lora" or arguments.enable_lora)
    lengths = {name: tuple(map(fitted, CHOICES[name])) for name in ("prompt_tokens", "max_tokens")}
    return {**lengths, "extra_key": keys}


def _flag(name: str, value: object) -> str:
    """Only numbers are shown, since a text may be a key."""
    flag = f"--{name.replace('_', '-')}"
    return f"{flag} {value}" if type(value) in (int, float) else flag
