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
from gen.rig.vllm.call_order import Source

GLUE = "v1/worker/gpu/kv_connector.py"
MIXIN = "v1/worker/kv_connector_model_runner_mixin.py"
_RUNNER, _WORKER, _CORE = (
    "v1/worker/gpu/model_runner.py",
    "v1/worker/gpu_worker.py",
    "v1/engine/core.py",
)
# Only M-RoPE models, CUDA graphs and memory pools need these, and the rig has none of them.
_IGNORED = ("record_mrope_position_delta", "reset_capture_state", "get_mem_pool_context")
_FORWARD = r"(?P<forward>self\.model)"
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


def check(vllm: Path) -> None:
    """Raise OutOfDate if the package in this folder differs from the rig."""
    if found := _described(vllm):
        raise OutOfDate(f"it copies an order of calls that vLLM has changed. {found}")


@functools.cache
def _described(vllm: Path) -> str:
    return "; ".join(differences(vllm))


def differences(vllm: Path) -> Iterator[str]:
    @functools.cache
    def read(file: str) -> Source:
        return Source((vllm / file).read_text("utf-8-sig") if (vllm / file).exists() else "")

    originals = [*_of_busy_loop(read(_CORE))]
    if (vllm / GLUE).exists():
        originals += of_runner(read(GLUE))
    elif (vllm / MIXIN).exists():
        originals.append(_MIXIN_RUNNER)
    for original in originals:
        where, source = f"{original.function} (vllm/{original.file})", read(original.file)
        if original.function not in source.functions:
            yield f"{where} is gone"
            continue
        found = _orders(source, original)
        new, gone = found - {*original.copied, *original.others}, set(original.copied) - found
        parts = {"now calls": new, "no longer calls": gone}
        if changes := [f"{how} {_listed(orders)}" for how, orders in parts.items() if orders]:
            yield f"{where} {', and '.join(changes)}"


def of_runner(glue: Source) -> list[Original]:
    """What active_worker.py copies, less the methods that this release's glue does not have."""

    def orders(*texts: str) -> tuple[str, ...]:
        def has(call: str) -> bool:
            return call == "forward" or f"ActiveKVConnector.{call}" in glue.functions

        return tuple(" ".join(filter(has, text.split())) for text in texts)

    disabled = ("set_disabled(True) step set_disabled(False)",)
    takes_results = "ActiveKVConnector.transfer_results_taker" in glue.functions
    return [
        Original(
            _RUNNER,
            "GPUModelRunner.execute_model",
            copied=orders(
                "handle_preemptions no_forward add_kv_checksums",
                "handle_preemptions pre_forward forward finish_forward",
            ),
            others=orders("handle_preemptions pre_forward finish_forward"),  # around a CUDA graph
            also=_FORWARD,
        ),
        Original(
            _RUNNER,
            "GPUModelRunner.sample_tokens",
            copied=orders("transfer_results_taker post_forward add_kv_checksums"),
            others=orders(
                "",
                "post_forward add_kv_checksums",  # on an earlier stage of a pipeline
                "transfer_results_taker post_forward finalize_step add_kv_checksums",  # drafting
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
            copied=("ensure_kv_transfer_initialized initialize_kv_cache",),
            others=("initialize_kv_cache",),  # with a cache that grows
            also=r"(?:.*\.)?(ensure_kv_transfer_initialized|initialize_kv_cache)",
        ),
        Original(
            _WORKER,
            "Worker.get_kv_connector_handshake_metadata",
            ("get_handshake_metadata",),
            ("",),
        ),
        Original(_WORKER, "Worker.execute_model", ("",)),
        Original(_WORKER, "Worker.sample_tokens", ("",)),
        # The rig has no warm-up, which is right as long as no connector can notice one.
        Original(_WORKER, "Worker.compile_or_warm_up_model", ("",)),
        Original(_RUNNER, "GPUModelRunner._dummy_run", disabled, ("",), _STEP, repeats=True),
        Original("v1/worker/gpu/warmup.py", "warmup_kernels", disabled, ("",), _STEP, repeats=True),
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


def _orders(source: Source, original: Original) -> set[str]:
    glue = re.findall(r"self\.(\w+) = get_kv_connector\(", source.text)
    connector = "|".join([*glue, "kv_connector", "connector", r"get_kv_transfer_group\(\)"])
    on_connector, also = re.compile(rf"(?:.*\.)?(?:{connector})\.(\w+)"), re.compile(original.also)

    def name(called: str, flags: list[bool]) -> str | None:
        if match := on_connector.fullmatch(called):
            flag = "".join(f"({each})" for each in flags if match[1] == "set_disabled")
            return None if match[1] in _IGNORED else match[1] + flag
        match = also.fullmatch(called)
        return match and (match.lastgroup or match[match.lastindex or 0])

    found = {" ".join(order) for order in source.orders(original.function, name)}
    return set(map(_without_repeats, found)) if original.repeats else found


def _without_repeats(order: str) -> str:
    shorter = re.sub(r"(?<!\S)(\S.*?)(?: \1)+(?!\S)", r"\1", order)
    return order if shorter == order else _without_repeats(shorter)


def _listed(orders: set[str]) -> str:
    return " or ".join(f"[{', '.join(order.split())}]" for order in sorted(orders))
