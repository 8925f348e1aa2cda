"""What every protocol's glossary has: the router, the scheduler and the forward pass."""

from collections.abc import Callable, Sequence

from model.glossary import Glossary, Phrase
from model.lang.naming import identifier
from model.traces.itf import Trace
from spec.glossary.states import blocks, fault

# Begins the pattern of a sentence by an engine, or by one of its ranks or threads.
ENGINE = r"(?P<engine>P|D|engine)(?: rank \d| writer)? "
SCHEDULER, WORKER = "{engine} scheduler", "{engine} worker"
CONNECTORS = "vllm.distributed.kv_transfer.kv_connector.v1"

_PARTICIPANTS = (
    *("router", "operator", "P scheduler", "P worker", "engine scheduler", "engine worker"),
    *("nixl", "mooncake", "zmq", "transfer", "D worker", "D scheduler"),
    *("server", "copier", "cache"),
)
_PROPERTIES = {
    "RightKV": "A request attends only to its own, complete KV.",
    "NoUseAfterFree": "No transfer or forward pass touches a block that its request has lost, "
    "unless the result is thrown away.",
    "ReportedOnce": "A completion reaches the scheduler once, while the scheduler awaits it.",
    "NoCrash": "No scheduler assertion fires and no connector hook raises.",
    "CleanAtRest": "When everything has ended, no connector, scheduler or aggregator names a "
    "request, and no transfer handle is held.",
    "NoFailureWithoutFault": "Without a fault, no request ends in an error and no load is "
    "abandoned.",
    "BlocksFreed": "A finished request's blocks return to the pool.",
    "FreedWithoutTimeout": "Without a fault, a finished request's blocks return even "
    "if the clock stops.",
    "RequestEnds": "A live request finishes or fails.",
}

_CORE = "vllm.v1.engine.core:EngineCore."
_SCHEDULER = "vllm.v1.core.sched.scheduler:Scheduler."
_ADD, _ABORT = _CORE + "add_request", _CORE + "abort_requests"
_REJECT = "vllm.v1.engine.async_llm:AsyncLLM.notify_kv_transfer_request_rejected"
_FORWARD = "vllm.v1.worker.gpu_worker:Worker.execute_model"


def _scheduler(text: str, function: str) -> Phrase:
    return Phrase(ENGINE + text, SCHEDULER, _SCHEDULER + function)


_PHRASES = [
    Phrase(r"router hands .* rejects it", "router", _REJECT, to="D scheduler"),
    Phrase(r"router (hands .* no answer|fails to get)", "router"),
    Phrase(r"router (sends|hands|retries) \w+ (to|on) (?P<engine>P|D)", "router", _ADD, SCHEDULER),
    Phrase(r"router sends", "router", _ADD, to="engine scheduler"),
    Phrase(r"router aborts \w+ on (?P<engine>\w+)", "router", _ABORT, to=SCHEDULER),
    Phrase(r"router aborts", "router", _ABORT, to="engine scheduler"),
    Phrase(r"operator resets", "operator", _CORE + "reset_prefix_cache", to="engine scheduler"),
    Phrase(ENGINE + "(prefills|decodes|writes .* dropped)", WORKER, _FORWARD),
    Phrase(ENGINE + "begins a step", SCHEDULER, _SCHEDULER + "schedule", to=WORKER),
    Phrase(ENGINE + "schedules", SCHEDULER, _SCHEDULER + "schedule", to=WORKER),
    Phrase(ENGINE + "ends that step", WORKER, _CORE + "step", to=SCHEDULER),
    Phrase(ENGINE + "disappears", WORKER),
    _scheduler(r"puts \w+ in the place of", "add_request"),
    _scheduler("preempts", "_preempt_request"),
    _scheduler("recomputes", "_update_waiting_for_remote_kv"),
    _scheduler("defers the load", "schedule"),
    _scheduler(r"(ignores the abort|raises: \w+ has finished|finishes .* time)", "finish_requests"),
    _scheduler("asserts in get_block_ids", "_connector_finished"),
    _scheduler(r"frees \w+'s block", "_free_blocks"),
    _scheduler(r"(ends \w+ with an|finishes \w+ with no) error", "update_from_output"),
    _scheduler(r"asserts: \w+ is reported", "_update_from_kv_xfer_finished"),
    _scheduler("asserts: .* load of no tokens", "schedule"),
]


def pytest_command(trace: Trace, *options: str) -> str:
    """The shell commands that generate a trace's test and run it."""
    is_bundled = trace.finding and trace.id.startswith(trace.finding)
    traces = "" if is_bundled else " --traces FOLDER_OF_THIS_TRACE"
    test = f"kvspec-tests/test_{identifier(trace.spec)}.py::test_{identifier(trace.id)}"
    return f"python -m gen{traces} --out kvspec-tests\npytest {test} {' '.join(options)}"


def test(trace: Trace) -> str | None:
    if trace.variant:
        return None
    return f"# On real code, with that release installed\n{pytest_command(trace, '--runxfail')}"


def glossary(
    phrases: Sequence[Phrase],
    named_for: str,
    test: Callable[[Trace], str | None],
) -> Glossary:
    everything = [*phrases, *_PHRASES]
    return Glossary(everything, _PARTICIPANTS, named_for, _PROPERTIES, blocks, fault, test)
