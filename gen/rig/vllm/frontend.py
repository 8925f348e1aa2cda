"""The requests that vLLM's API server sends an engine, made by its own code where there is some."""

import contextlib
import copy
import hashlib
import importlib
import importlib.util
import zlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import mock

from vllm.lora.request import LoRARequest
from vllm.sampling_params import SamplingParams
from vllm.v1.engine import EngineCoreRequest

from gen.rig.errors import RigError
from gen.rig.model import SAMPLED_TOKEN
from gen.rig.prompts import IMAGE_PLACES, IMAGE_TOKEN, NO_KEYS, ExtraKeys
from gen.rig.vllm.internals import call_with_known

_ENCODER_TOKENS = 2048
_COMPLETION = "vllm.entrypoints.openai.completion"
_INPUT_PROCESSOR = "vllm.v1.engine.input_processor"
_processor: Any = importlib.util.find_spec(_INPUT_PROCESSOR) and (
    importlib.import_module(_INPUT_PROCESSOR).InputProcessor
)
ADDS_ID_SUFFIX = hasattr(_processor, "assign_request_id")  # Older releases keep the client's id.
SET_SLOTS = 8  # in a small set of CPython's
_DRAWS = 200  # of a suffix, which a changed vLLM may not make random


def new_request(
    request_id: str,
    prompt: list[int],
    params: Any,
    max_tokens: int,
    now: float,
    stops: bool,
    keys: ExtraKeys = NO_KEYS,
) -> Any:
    tokens, images = _with_images(prompt, keys.image) if keys.image else (list(prompt), None)
    lora = keys.lora and LoRARequest(keys.lora, _number(keys.lora), f"adapters/{keys.lora}")
    stop_token_ids = [SAMPLED_TOKEN] if stops else None
    extra_args = {"kv_transfer_params": copy.deepcopy(params)} if params else None
    return call_with_known(
        EngineCoreRequest,
        request_id=request_id,
        prompt_token_ids=tokens,
        mm_features=images,
        mm_inputs=None,
        mm_hashes=None,
        mm_placeholders=None,
        sampling_params=SamplingParams(
            max_tokens=max_tokens,
            ignore_eos=True,
            stop_token_ids=stop_token_ids,
            extra_args=extra_args,
        ),
        pooling_params=None,
        eos_token_id=None,
        arrival_time=now,
        lora_request=lora,
        cache_salt=keys.cache_salt,
        data_parallel_rank=None,
    )


def changing(change: Callable[[Any], None]) -> contextlib.AbstractContextManager[Any]:
    """Each request that is made inside is first given to `change`, for its other fields."""
    make = new_request

    def changed(*arguments: Any) -> Any:
        change(request := make(*arguments))
        return request

    return mock.patch(f"{__name__}.new_request", changed)


def model_inputs(request: Any) -> list[int]:
    """What a request's KV is computed from: its tokens, changed by its images and its adapter."""
    inputs = list(request.prompt_token_ids)
    for image in getattr(request, "mm_features", None) or ():
        place = image.mm_position
        for position in range(place.offset, min(place.offset + place.length, len(inputs))):
            inputs[position] = _number(image.identifier)
    if lora := request.lora_request:
        inputs[0] = _number(f"{lora.lora_name} {inputs[0]}")  # All later KV depends on it.
    return inputs


def allow_images(scheduler: Any, budget: int = 0, cache: int = _ENCODER_TOKENS) -> None:
    """Give a scheduler the encoder's budget and cache that a model with images has, or these."""
    if budget or not scheduler.max_num_encoder_input_tokens:
        scheduler.max_num_encoder_input_tokens = budget or _ENCODER_TOKENS
        scheduler.encoder_cache_manager = type(scheduler.encoder_cache_manager)(cache)


def _with_images(prompt: list[int], name: str) -> tuple[list[int], list[Any]]:
    """The pixels are left out, as for an image that the engine's workers have cached."""
    if "mm_features" not in EngineCoreRequest.__struct_fields__:
        raise RigError("on this release the rig sends no images")
    if len(prompt) < (least := sum(IMAGE_PLACES[-1])):
        raise RigError(f"a prompt with an image has at least {least} tokens")
    kinds = importlib.import_module("vllm.multimodal.inputs")
    tokens, images = list(prompt), []
    for each, (offset, length) in zip(("a logo", name), IMAGE_PLACES, strict=True):
        tokens[offset : offset + length] = [IMAGE_TOKEN] * length
        digest = hashlib.sha256(f"{each} at {offset}".encode()).hexdigest()
        images.append(
            call_with_known(
                kinds.MultiModalFeatureSpec,
                data=None,
                modality="image",
                identifier=digest,
                mm_hash=digest,
                mm_position=kinds.PlaceholderRange(offset, length),
            )
        )
    return tokens, images


def _number(text: str) -> int:
    return zlib.crc32(text.encode()) % 2**30 + 1


def with_request_id(request: Any, name: str) -> Any:
    """The scheduler ends a step's aborted requests in a set's order. Here a comes out before b."""
    for _ in range(_DRAWS):
        _processor.assign_request_id(assigned := copy.copy(request))
        if (hash(assigned.request_id) - ord(name[0]) + ord("a")) % SET_SLOTS == 0:
            break
    return assigned


def children_of(request: Any, n: int) -> list[Any]:
    """Fan a request out as AsyncLLM.add_request does. The engine decodes its own copy of each."""
    request.sampling_params.n = n
    arguments = [request] if ADDS_ID_SUFFIX else [request.request_id, request.sampling_params]
    parent = importlib.import_module("vllm.v1.engine.parallel_sampling").ParentRequest(*arguments)
    children = [copy.copy(request) for _ in range(n)]
    for index, child in enumerate(children):
        child.request_id, child.sampling_params = copy.deepcopy(parent.get_child_info(index))
    return children


def params_of_prompt(params: Any, index: int) -> Any:
    """The kv_transfer_params of one prompt of a list. Only the transfer_id is its own, if that."""
    sampling_params = SamplingParams(extra_args={"kv_transfer_params": params})
    if importlib.util.find_spec(_COMPLETION):
        serving = importlib.import_module(f"{_COMPLETION}.serving").OpenAIServingCompletion
        if set_transfer_id := getattr(serving, "_set_prompt_transfer_id", None):
            set_transfer_id(sampling_params, index)
    return sampling_params.extra_args["kv_transfer_params"]


def rejection(request_id: str, params: Any) -> list[Any]:
    """What the engine is sent when the API server rejects a request: nothing, on older releases."""
    client = importlib.import_module("vllm.v1.engine.async_llm").AsyncLLM
    sent: list[Any] = []

    async def add_request_async(request: Any) -> None:
        sent.append(request)

    if notify := getattr(client, "notify_kv_transfer_request_rejected", None):
        llm = SimpleNamespace(engine_core=SimpleNamespace(add_request_async=add_request_async))
        with contextlib.suppress(StopIteration):  # It awaits nothing that waits.
            notify(llm, request_id, copy.deepcopy(params)).send(None)
    return sent
