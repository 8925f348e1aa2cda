"""The rig notices when vLLM changes an order of calls that it copies, and only then."""

import ast
import importlib.util
import textwrap
from pathlib import Path

import pytest

from gen.rig.errors import OutOfDate
from gen.rig.vllm import originals

VLLM = Path(importlib.util.find_spec("vllm").origin).parent
RUNNER, WORKER = "v1/worker/gpu/model_runner.py", "v1/worker/gpu_worker.py"
CORE, WARM_UP = "v1/engine/core.py", "v1/worker/gpu/warmup.py"
ASYNC_OUTPUT = "v1/worker/gpu/async_utils.py"
PREEMPT = "        self.kv_connector.handle_preemptions(scheduler_output)\n"
UPDATE = "            self.update_requests(scheduler_output)\n"
FINISH = "        self.kv_connector.finish_forward()\n"


@pytest.fixture
def edit(tmp_path):
    """Replaces texts in a copy of the installed files, and returns the differences."""
    for file in (RUNNER, WORKER, CORE, WARM_UP, ASYNC_OUTPUT, originals.GLUE):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_bytes((VLLM / file).read_bytes())

    def edit(file, replacements):
        text = (tmp_path / file).read_text()
        for old, new in replacements.items():
            assert old in text
            text = text.replace(old, new)
        (tmp_path / file).write_text(text)
        return list(originals.differences(tmp_path))

    return edit


CHANGES = {
    "dropped": (RUNNER, {PREEMPT: ""}, "execute_model", "[no_forward, add_kv_checksums]"),
    "blocks zeroed before a preemption is handled": (
        RUNNER,
        {PREEMPT: "", UPDATE: f"{UPDATE}    {PREEMPT}"},
        "execute_model",
        "[update_requests, handle_preemptions, no_forward",
    ),
    "blocks not zeroed": (
        RUNNER,
        {"self.kv_block_zeroer.zero_block_ids(": "print("},
        "update_requests",
        "no longer calls [zero]",
    ),
    "an argument dropped": (
        RUNNER,
        {"input_batch, attn_metadata=attn_metadata\n": "input_batch\n"},
        "execute_model",
        "now calls pre_forward(scheduler_output, input_batch)",
    ),
    "a new argument": (
        RUNNER,
        {"finish_forward()": "finish_forward(wait=False)"},
        "execute_model",
        "now calls finish_forward(wait=False)",
    ),
    "another value": (
        RUNNER,
        {"finished_req_ids, defer_finalize=": "set(), defer_finalize="},
        "sample_tokens",
        "post_forward(finished_req_ids=set(), defer_finalize)",
    ),
    "moved": (
        RUNNER,
        {PREEMPT: "", FINISH: PREEMPT + FINISH},
        "execute_model",
        "[pre_forward, forward, handle_preemptions, finish_forward]",
    ),
    "made conditional": (
        RUNNER,
        {FINISH: f"        if self.is_last_pp_rank:\n    {FINISH}"},
        "execute_model",
        "[handle_preemptions, pre_forward, forward]",
    ),
    "made twice": (RUNNER, {FINISH: FINISH * 2}, "execute_model", "finish_forward, finish_forward"),
    "new": (
        RUNNER,
        {FINISH: FINISH + "        get_kv_transfer_group().flush()\n"},
        "execute_model",
        "finish_forward, flush]",
    ),
    "an error swallowed": (
        RUNNER,
        {FINISH: f"        try:\n    {FINISH}        except Exception:\n            pass\n"},
        "execute_model",
        "[handle_preemptions, pre_forward, forward]",
    ),
    "no polling": (
        RUNNER,
        {"self.kv_connector.transfer_results_taker()": "None"},
        "sample_tokens",
        "no longer calls [transfer_results_taker, post_forward, add_kv_checksums]",
    ),
    "results not taken": (
        ASYNC_OUTPUT,
        {"self.take_kv_transfer_results(self.model_runner_output)": "pass"},
        "get_output",
        "no longer calls [take_transfer_results]",
    ),
    "no connector": (
        RUNNER,
        {"= get_kv_connector(": "= no_connector("},
        "initialize_kv_cache",
        "no longer calls [get_kv_connector]",
    ),
    "left disabled": (
        WARM_UP,
        {"set_disabled(False)": "set_disabled(True)"},
        "warmup_kernels",
        "step, set_disabled(True)]",
    ),
    "renamed": (RUNNER, {"    def sample_tokens(": "    def sample("}, "sample_tokens", "is gone"),
    "no post_step": (
        CORE,
        {"self.post_step(model_executed)": "pass"},
        "run_busy_loop",
        "no longer calls [input, step_fn, post_step]",
    ),
    "late aborts": (
        CORE,
        {"self.aborts_queue.put_nowait(request)": "pass"},
        "process_input_sockets",
        "no longer calls [aborts_queue, input_queue]",
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_names_its_function_and_the_difference(edit, change):
    file, replacements, function, detail = CHANGES[change]
    (found,) = edit(file, replacements)
    assert f"{function} (vllm/{file})" in found
    assert detail in found


HARMLESS = {
    "a comment and another call": {FINISH: f"        # Why.\n        logger.debug('x')\n{FINISH}"},
    "a renamed local": {"empty_output": "nothing"},
    "an argument by keyword": {
        "no_forward(scheduler_output)": "no_forward(scheduler_output=scheduler_output)"
    },
    "a renamed argument": {"defer_kv_finalize": "is_drafting"},
    "a renamed attribute": {"self.kv_connector": "self.glue"},
    "a local for the glue": {
        FINISH: "        it = self.kv_connector\n        it.finish_forward()\n"
    },
    "a helper": {
        FINISH: "        self._finish()\n",
        "    def update_pp_decode_requests(": f"    def _finish(self):\n{FINISH}\n"
        "    def update_pp_decode_requests(",
    },
    "a helper that is given the glue": {
        FINISH: "        finish(self.kv_connector)\n",
        "\nclass GPUModelRunner(": "\ndef finish(it):\n    it.finish_forward()\n"
        "\nclass GPUModelRunner(",
    },
    "a check that raises": {
        FINISH: f"        if self.is_broken:\n            raise OSError\n{FINISH}"
    },
    "a block around the call": {
        FINISH: "        with timed():\n" + textwrap.indent(FINISH, "    ")
    },
}


@pytest.mark.parametrize("change", HARMLESS)
def test_a_harmless_edit_is_no_difference(edit, change):
    assert edit(RUNNER, HARMLESS[change]) == []


@pytest.mark.parametrize("file", [RUNNER, WORKER, CORE, WARM_UP])
def test_swapping_every_pair_of_branches_is_no_difference(edit, file):
    text = (VLLM / file).read_text()
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.If):
            node.test = ast.UnaryOp(ast.Not(), node.test)
            node.body, node.orelse = node.orelse or [ast.Pass()], node.body
    assert edit(file, {text: ast.unparse(tree)}) == []


def test_no_cluster_starts_on_a_changed_runner(edit, tmp_path, cluster, monkeypatch):
    edit(RUNNER, {PREEMPT: ""})
    monkeypatch.setattr("gen.rig.vllm.engine_core.VLLM", tmp_path)
    with pytest.raises(OutOfDate, match=r"the rig is out of date.*GPUModelRunner\.execute_model"):
        cluster.start()


def test_the_rig_makes_the_calls_that_it_says_it_copies(cluster):
    class Spy:
        def __getattr__(self, name):
            method = getattr(glue, name)
            return lambda *args, **keywords: (calls.append(name), method(*args, **keywords))[1]

    cluster.start()
    worker, calls = cluster.prefill.worker, []
    glue, launch = worker._glue, worker.launch
    worker._glue, worker.launch = Spy(), lambda: (calls.append("forward"), launch())
    worker._update_requests = lambda _: calls.append("update_requests")
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.prefill.step()
    sources = (originals.Source((VLLM / file).read_text()) for file in (originals.GLUE, WORKER))
    execute, _, sample, *_ = originals.of_runner(*sources)
    without_forward, with_forward, _ = execute.copied
    assert " ".join(calls) == " ".join([with_forward, sample.copied[0], without_forward])


def test_the_busy_loops_own_condition_decides_whether_an_engine_steps(cluster, monkeypatch):
    cluster.start()
    cluster.router.submit("a")
    condition = "vllm.v1.engine.core.EngineCoreProc.has_work"
    monkeypatch.setattr(condition, lambda self: False)
    assert not cluster.prefill.is_busy
    monkeypatch.setattr(condition, lambda self: self.something_new)
    with pytest.raises(OutOfDate, match="reads `something_new`"):
        cluster.prefill.step()
