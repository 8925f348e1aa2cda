"""The requests that vLLM's API server sends an engine, made by its own code where there is some."""

import contextlib
import copy
import importlib
import importlib.util
from types import SimpleNamespace
from typing import Any

from vllm.sampling_params import SamplingParams
from vllm.v1.engine import EngineCoreRequest

from gen.rig.model import SAMPLED_TOKEN
from gen.rig.vllm.internals import call_with_known

_COMPLETION = "vllm.entrypoints.openai.completion"
_INPUT_PROCESSOR = "vllm.v1.engine.input_processor"
_processor: Any = importlib.util.find_spec(_INPUT_PROCESSOR) and (
    importlib.import_module(_INPUT_PROCESSOR).InputProcessor
)
ADDS_ID_SUFFIX = hasattr(_processor, "assign_request_id")  # Older releases keep the client's id.


def new_request(
    request_id: str, prompt: list[int], params: Any, max_tokens: int, now: float, stops: bool
) -> Any:
    stop_token_ids = [SAMPLED_TOKEN] if stops else None
    extra_args = {"kv_transfer_params": copy.deepcopy(params)} if params else None
    return call_with_known(
        EngineCoreRequest,
        request_id=request_id,
        prompt_token_ids=list(prompt),
        mm_features=None,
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
        lora_request=None,
        cache_salt=None,
        data_parallel_rank=None,
    )


def assign_request_id(request: Any) -> None:
    _processor.assign_request_id(request)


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
