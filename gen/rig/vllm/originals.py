"""The functions of vLLM whose order of calls the rig copies, since they cannot run in it.

Each is compared with the installed source. Were the rig to go on with an order that vLLM no longer
has, its verdicts would be about the rig.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gen.rig.errors import OutOfDate
from gen.rig.vllm.call_order import Arguments, Source

GLUE = "v1/worker/gpu/kv_connector.py"
MIXIN = "v1/worker/kv_connector_model_runner_mixin.py"
_RUNNER, _WORKER, _CORE = (
    "v1/worker/gpu/model_runner.py",
    "v1/worker/gpu_worker.py",
    "v1/engine/core.py",
)
_IGNORED = "record_mrope_position_delta"  # Only a model with M-RoPE has one.
_FORWARD = r"(?P<forward>self\.model)"
_UPDATE = "update_requests"
_BETWEEN_CALLS = {"next_kv_transfer_poll_time": "next_poll_time", "poll_kv_transfers": "poll"}
_INPUTS = ("scheduler_output", "input_batch", "attn_metadata")  # of pre_forward
_STEP = r"(?P<step>.*(?:execute_model|sample_tokens))"


@dataclass(frozen=True)
class Original:
    """An order is the calls' names, with spaces between them."""

    file: str
    function: str
    copied: tuple[str, ...]  # the orders that the rig has, each of which the function must have
    others: tuple[str, ...] = ()  # those of cases that the rig never brings about
    # Calls that count besides those on a connector. A group's name, or else its text, names them.
    also: str = "(?!)"
    repeats: bool = False  # whether calls that are made again at once count only once
    # The calls on a connector that take arguments, as `_with_arguments` writes them. The rig
    # copies these. For a function that has None, they are not compared.
    arguments: frozenset[str] | None = frozenset()


def check(vllm: Path) -> None:
    """Raise OutOfDate if the package in this folder differs from the rig."""
    if found := _described(vllm):
        raise OutOfDate(f"it copies calls that vLLM has changed. {found}")


@functools.cache
def _described(vllm: Path) -> str:
    return "; ".join(differences(vllm))


def differences(vllm: Path) -> Iterator[str]:
    @functools.cache
    def read(file: str) -> Source:
        return Source((vllm / file).read_text("utf-8-sig") if (vllm / file).exists() else "")

    originals = [*_of_busy_loop(read(_CORE))]
    if (vllm / GLUE).exists():
        originals += of_runner(read(GLUE), read(_WORKER))
    elif (vllm / MIXIN).exists():
        originals.append(_MIXIN_RUNNER)
    for original in originals:
        where, source = f"{original.function} (vllm/{original.file})", read(original.file)
        if original.function not in source.functions:
            yield f"{where} is gone"
            continue
        found, calls = _read_calls(source, original, read(GLUE))
        new, gone = found - {*original.copied, *original.others}, set(original.copied) - found
        parts = {"now calls": new, "no longer calls": gone}
        if changes := [f"{how} {_listed(orders)}" for how, orders in parts.items() if orders]:
            yield f"{where} {', and '.join(changes)}"
        elif original.arguments is not None and calls != original.arguments:
            parts = {
                "now calls": calls - original.arguments,
                "no longer calls": {*original.arguments} - calls,
            }
            changes = [f"{how} {' and '.join(sorted(each))}" for how, each in parts.items() if each]
            yield f"{where} {', and '.join(changes)}"


def of_runner(glue: Source, worker: Source) -> list[Original]:
    """What active_worker.py copies, less the methods that this release's glue does not have."""

    def has(call: str) -> bool:
        return (
            call in ("forward", "_dummy_run", _UPDATE)
            or f"ActiveKVConnector.{call}" in glue.functions
        )

    def orders(*texts: str) -> tuple[str, ...]:
        return tuple(" ".join(filter(has, text.split())) for text in texts)

    def calls(*texts: str) -> frozenset[str]:
        return frozenset(text for text in texts if has(text.partition("(")[0]))

    disabled = ("set_disabled(True) step set_disabled(False)",)
    takes_results = has("transfer_results_taker")
    inputs = ", ".join(each for each in _parameters(glue, "pre_forward") if each in _INPUTS)
    pre_forward = [f"pre_forward({inputs})"]
    if "input_batch" in inputs and not has("poll"):  # There only a graph's replay gets the last.
        pre_forward.append("pre_forward(scheduler_output, input_batch)")
    elif "input_batch" not in inputs and has("finish_forward"):
        pre_forward = ["pre_forward(**)", "pre_forward(**, attn_metadata)"]
    memory_pool = "get_mem_pool_context " * ("get_mem_pool_context" in worker.text)
    finished = "post_forward(finished_req_ids=finished_req_ids"
    return [
        Original(
            _RUNNER,
            "GPUModelRunner.execute_model",
            copied=orders(
                f"handle_preemptions {_UPDATE} no_forward add_kv_checksums",
                f"handle_preemptions {_UPDATE} pre_forward forward finish_forward",
                f"handle_preemptions {_UPDATE} pre_forward finish_forward",  # around a CUDA graph
            ),
            others=orders(  # in a dummy run
                "handle_preemptions no_forward add_kv_checksums",
                "handle_preemptions pre_forward forward finish_forward",
                "handle_preemptions pre_forward finish_forward",
            ),
            also=rf"{_FORWARD}|self\.({_UPDATE})",
            arguments=calls(
                "handle_preemptions(scheduler_output)",
                "no_forward(scheduler_output)",
                "add_kv_checksums(output)",
                *pre_forward,
            ),
        ),
        Original(
            _RUNNER,
            f"GPUModelRunner.{_UPDATE}",
            copied=("", "zero", "copy", "zero copy"),
            also=r"(?P<zero>.*zero_block_ids)|(?P<copy>copy_kv_cache_blocks_inplace)",
        ),
        Original(
            _RUNNER,
            "GPUModelRunner.sample_tokens",
            copied=orders(
                "transfer_results_taker post_forward add_kv_checksums",
                "transfer_results_taker post_forward finalize_step add_kv_checksums",  # drafting
            ),
            others=orders(
                "",
                "post_forward add_kv_checksums",  # on an earlier stage of a pipeline
            ),
            arguments=calls(
                f"{finished})",
                finished + ", defer_finalize" * has("finalize_step") + ")",
                "add_kv_checksums(output)",
            ),
        ),
        Original(
            "v1/worker/gpu/async_utils.py",
            "AsyncOutput.get_output",
            copied=("take_transfer_results" * takes_results,),
            others=("",),
            also=r"(?P<take_transfer_results>.*take\w*transfer\w*)",
        ),
        Original(
            _RUNNER,
            "GPUModelRunner.initialize_kv_cache",
            ("get_kv_connector",),
            ("",),
            "get_kv_connector",
        ),
        Original(
            _WORKER,
            "Worker.initialize_from_config",
            copied=(f"ensure_kv_transfer_initialized {memory_pool}initialize_kv_cache",),
            others=(
                "ensure_kv_transfer_initialized initialize_kv_cache",  # with no connector
                "initialize_kv_cache",  # with a cache that grows
            ),
            also=r"(?:.*\.)?(ensure_kv_transfer_initialized|initialize_kv_cache)",
        ),
        Original(
            _WORKER,
            "Worker.get_kv_connector_handshake_metadata",
            ("get_handshake_metadata",),
            ("",),
        ),
        *(
            Original(_WORKER, f"Worker.{function}", (call,))
            for function, call in _BETWEEN_CALLS.items()
            if has(call)
        ),
        Original(_WORKER, "Worker.execute_model", ("",)),
        Original(_WORKER, "Worker.sample_tokens", ("",)),
        Original(
            _RUNNER,
            "GPUModelRunner.capture_model",
            copied=orders("reset_capture_state"),
            others=("", *orders("_dummy_run reset_capture_state")),
            also=r"self\.(_dummy_run)",
            repeats=True,
        ),
        # The rig has no warm-up, which is right as long as no connector can notice one.
        Original(_WORKER, "Worker.compile_or_warm_up_model", ("",)),
        *(
            Original(file, function, disabled, ("",), _STEP, repeats=True, arguments=None)
            for file, function in (
                (_RUNNER, "GPUModelRunner._dummy_run"),
                ("v1/worker/gpu/warmup.py", "warmup_kernels"),
            )
        ),
    ]


_MIXIN_RUNNER = Original(  # for mixin_worker.py
    "v1/worker/gpu_model_runner.py",
    "GPUModelRunner.execute_model",
    copied=(
        "kv_connector_no_forward",
        "maybe_get_kv_connector_output forward /maybe_get_kv_connector_output",
    ),
    others=("", "forward", "forward kv_connector_no_forward"),  # with data parallelism
    also=rf"{_FORWARD}|self\.(\w*kv_connector\w*)",
)


def _of_busy_loop(core: Source) -> Iterator[Original]:
    """What gen/rig/engine.py and engine_core.step copy."""
    step = "step_fn post_step" if "EngineCore.post_step" in core.functions else "step_fn"
    yield Original(
        _CORE,
        "EngineCoreProc.run_busy_loop",
        copied=(f"input {step}",),
        others=("", step),
        also=r"self\.(?:(?P<input>add_request|abort_requests)|(step_fn|post_step))",
        repeats=True,
    )
    if "self.aborts_queue" in core.text:
        yield Original(
            _CORE,
            "EngineCoreProc.process_input_sockets",
            copied=("preprocess_add_request input_queue", "aborts_queue input_queue"),
            others=("", "input_queue"),
            also=r"self\.(?:(preprocess_add_request)|(aborts_queue|input_queue)\.put\w*)",
        )


def _read_calls(source: Source, original: Original, glue: Source) -> tuple[set[str], set[str]]:
    """The function's orders, and its calls on a connector that have arguments."""
    attributes = re.findall(r"self\.(\w+) = get_kv_connector\(", source.text)
    connector = "|".join([*attributes, "kv_connector", "connector", r"get_kv_transfer_group\(\)"])
    on_connector, also = re.compile(rf"(?:.*\.)?(?:{connector})\.(\w+)"), re.compile(original.also)

    calls = set()

    def name(called: str, arguments: Arguments) -> str | None:
        if match := on_connector.fullmatch(called):
            if match[1] == _IGNORED:
                return None
            if arguments:
                calls.add(_with_arguments(match[1], arguments, glue))
            flags = arguments.values() if match[1] == "set_disabled" else ()
            return match[1] + "".join(f"({each})" for each in flags)
        match = also.fullmatch(called)
        return match and (match.lastgroup or match[match.lastindex or 0])

    found = {" ".join(order) for order in source.orders(original.function, name)}
    return (set(map(_without_repeats, found)) if original.repeats else found), calls


def _parameters(glue: Source, method: str) -> list[str]:
    function = glue.functions.get(f"ActiveKVConnector.{method}")
    return [each.arg for each in function.args.args[1:]] if function else []


def _with_arguments(method: str, arguments: Arguments, glue: Source) -> str:
    """As in "f(a, b=None)": the parameters that are given, by keyword or not, and known values."""
    parameters: dict[int | str, str] = dict(enumerate(_parameters(glue, method)))
    given = {parameters.get(key, str(key)): value for key, value in arguments.items()}
    names = [*(each for each in parameters.values() if each in given)]
    names += sorted(given.keys() - names)
    return f"{method}({', '.join(f'{n}={given[n]}' if given[n] else n for n in names)})"


def _without_repeats(order: str) -> str:
    shorter = re.sub(r"(?<!\S)(\S.*?)(?: \1)+(?!\S)", r"\1", order)
    return order if shorter == order else _without_repeats(shorter)


def _listed(orders: set[str]) -> str:
    return " or ".join(f"[{', '.join(order.split())}]" for order in sorted(orders))
