"""Orderings under deployments, on real engines: their pace, their failures, and the options."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from gen.rig.contract.target import TUTORIAL, TUTORIAL_ADAPTER, Target
from gen.rig.deployment import Deployment
from gen.rig.errors import RigError
from gen.rig.factory import multi
from gen.run import expectations
from gen.run.deployments import judging, orderings, probing, replay, sample, serving, subjects
from gen.run.deployments.sample import Case
from gen.run.releases import table
from tests.rig.sabotage import rewrite

GENERATED = Path(__file__).parents[1] / "generated"
TESTS = expectations.read_folder(GENERATED)
RELEASE = table().newest
NIXL = subjects.of_spec("nixl-pull", RELEASE)
EXAMPLE = {"kv_connector": "ExampleConnector", "kv_role": "kv_both"}
GEMMA = {"model_type": "gemma2", "num_hidden_layers": 26, "sliding_window": 4096}


@pytest.fixture
def run(vllm_is_loaded, pytester, monkeypatch):
    monkeypatch.setattr("gen.rig.contract.stragglers.give_up_at_exit", lambda *_: None)
    pytester.makeconftest((GENERATED / "conftest.py").read_text())

    def run_with(*arguments, files="test_contract.*"):
        for path in GENERATED.glob(files):
            (pytester.path / path.name).write_bytes(path.read_bytes())
        return pytester.runpytest_inprocess("--import-mode=importlib", *arguments)

    return run_with


@pytest.fixture
def model(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(GEMMA))
    return tmp_path


def command(model, *words, config=EXAMPLE):
    return shlex.join([str(model), "--kv-transfer-config", json.dumps(config), *words])


def test_an_abort_meets_its_request_in_the_phase_that_the_tour_is_about(vllm_is_loaded):
    def aborted_load(ordering):
        steps = zip(ordering.steps[1:], ordering.expected.steps, strict=False)
        views = (each.view or {} for step, each in steps if step == "router.abort('a')")
        return next(views, {}).get("decode.a") == "loading"

    def status_at_the_abort(case):
        record = replay.run(case, vllm_is_loaded)
        return record.views[record.steps.index("router.abort('a')") - 1].get("decode.a")

    ordering = next(filter(aborted_load, orderings.passing(TESTS, "nixl-pull", RELEASE)))
    case = Case(NIXL, ordering, Deployment(max_num_batched_tokens=32))
    assert status_at_the_abort(case) == "loading"
    assert status_at_the_abort(case.with_steps(ordering.steps)) is None


@pytest.mark.parametrize("name", ["nixl-pull", "offloading"])
def test_a_small_pool_preempts(name):
    subject = subjects.of_spec(name, RELEASE)
    ordering = next(o for o in orderings.passing(TESTS, name, RELEASE) if "outgrows" in o.kinds)
    long = Deployment(prompt_tokens=64, max_tokens=40)
    cases = [Case(subject, ordering, each) for each in (long, replace(long, small_pool=True))]
    assert [replay.run(case, subject.load()).preemptions > 0 for case in cases] == [False, True]


def test_a_known_finding_hides_no_later_bug_and_no_error(vllm_is_loaded, monkeypatch):
    steps = ("cluster.start()", "router.submit('a')", "cluster.settle()")
    case = Case(NIXL, orderings.Ordering("it", steps), Deployment("sliding", prompt_tokens=63))
    record = replay.run(case, vllm_is_loaded)
    assert judging.judge(case, record).findings == ["full-load-drops-window-edge"]
    assert judging.judge(case, replace(record, error="no such step")).outcome == "error"
    crash = "assert request.num_prompt_tokens <= 63; self.requests["
    rewrite(monkeypatch, "scheduler.add_request", "self.requests[", crash)
    verdict = judging.judge(case, replay.run(case, vllm_is_loaded))
    assert [each.property for each in verdict.unexpected] == ["NoCrash"]


def test_a_failure_is_cut_down_to_a_test_that_fails_alike(run, pytester, monkeypatch):
    crash = "assert self.recompute_kv_load_failures is False or not self.requests; "
    rewrite(
        monkeypatch,
        "scheduler.schedule",
        "self.kv_cache_manager.new_step",
        f"{crash}self.kv_cache_manager.new_step",
    )
    result = run("-x", "-k", "policy:recompute", files="test_tours_nixl_pull_aborts.*")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["under Deployment(*)", "Cut down, NoCrash is broken in the*"])
    pasted = re.search(r"(?ms)^import pytest.*?settle\(\)", result.stdout.str())[0]
    assert "= Deployment(kv_load_failure_policy='recompute')\n" in pasted
    assert pasted.count("    cluster.") <= 4
    result = run(pytester.makepyfile(test_pasted=pasted))
    result.stdout.fnmatch_lines(["E* NoCrash is broken in the * scheduler*"])


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["--kv-connector", "example"], {"ExampleConnector:example"}),
        (["--kv-connector", "ExampleConnector"], {"ExampleConnector:example"}),
        (["--kv-connector", "contract"], {"contract"}),
        (["-k", "ExampleConnector and defaults"], {"ExampleConnector:example"}),
        (["--kv-sample", "0"], set()),
    ],
)
def test_the_options_select_connectors(run, arguments, names):
    listed = run("--collect-only", "-q", *arguments).stdout.str()
    assert {*re.findall(r"(?m)^test_contract.py::\w+\[([\w:]+)-", listed)} == names


def test_a_choice_that_a_connector_refuses_wastes_no_row(vllm_is_loaded):
    subject = probing.probed(subjects.of_user(Target(TUTORIAL, TUTORIAL_ADAPTER), RELEASE))
    assert {("model", "mamba"), ("tensor_parallel_size", (2, 2))} <= subject.refused.keys()
    deployments = [case.deployment for case in sample.of(subject, TESTS).cases]
    assert {each.tensor_parallel_size for each in deployments} == {(1, 1)}
    assert {each.model for each in deployments} == {"full", "sliding", "mla"}


def test_serves_arguments_are_read_by_vllms_parser(vllm_is_loaded, model):
    config = EXAMPLE | {"kv_load_failure_policy": "recompute"}
    (model / "serve.yaml").write_text("max-num-batched-tokens: 512\n")
    common = ["--no-async-scheduling", "--block_size=64", "--config", str(model / "serve.yaml")]
    common += ["--speculative-config.method", "eagle3", "--api-key", "secret"]
    prefill = command(model, *common, "-tp", "8", "-pp", "2", config=config)
    served = serving.read([f"vllm serve {prefill}", command(model, *common, config=config)])
    assert served.config == config
    assert Deployment(**{k: v[0] for k, v in served.choices.items() if len(v) == 1}) == Deployment(
        model="sliding",
        block_size=(64, 64),
        async_scheduling=False,
        max_num_batched_tokens=512,
        speculative_method="eagle",
        tensor_parallel_size=(2, 1),
        kv_load_failure_policy="recompute",
    )
    assert {127, 128, 129} <= {*served.choices["prompt_tokens"]}
    assert served.gaps == ["--pipeline-parallel-size 2"]
    assert {"--api-key", "--tensor-parallel-size (8, 1), run as (2, 1)"} <= {*served.notes}


def test_what_only_d_has_is_run_or_not_shown(vllm_is_loaded, model):
    def read(config):
        return serving.read([command(model), command(model, config=config)])

    recomputing = EXAMPLE | {"kv_load_failure_policy": "recompute"}
    served = read(recomputing)
    assert (served.config, served.gaps, served.notes) == (recomputing, [], [])
    assert served.choices["kv_load_failure_policy"] == ("recompute",)
    assert read(multi.of(EXAMPLE)).gaps == ["D's own MultiConnector with ExampleConnector"]
    with pytest.raises(RigError, match="needs a --kv-transfer-config"):
        serving.read([command(model), str(model)])


@pytest.mark.parametrize(
    ("variable", "connector"),
    [("A=b", "OffloadingConnector"), ("VLLM_USE_SIMPLE_KV_OFFLOAD=1", "SimpleCPUOffloadConnector")],
)
def test_a_line_from_a_shell_script_is_read(vllm_is_loaded, model, variable, connector):
    (model / "config.json").write_text(json.dumps({"text_config": {"model_type": "llama"}}))
    arguments = f"{model} \\\n --kv-offloading-size 4 --spec-method ngram --spec-tokens 3"
    served = serving.read([f"{variable} .venv/bin/vllm serve > log {arguments} 2>&1 &"])
    assert (served.config["kv_connector"], served.config["kv_role"]) == (connector, "kv_both")
    assert (served.choices["model"], served.choices["speculative_method"]) == (
        ("full",),
        ("ngram",),
    )
    assert ("A" in served.notes) == (variable == "A=b")


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("{good} --block-sise 16", "unrecognized arguments: --block-sise"),
        ("{good} --block-size 24", "block_size is a multiple of 16, not 24"),
        ("{good} --kv-transfer-config '[1'", "vLLM refuses --kv-serve: .*kv-transfer-config"),
        ("{good} --config nowhere.yaml", "vLLM refuses --kv-serve: .*nowhere.yaml"),
        ("{good} 'unclosed", "No closing quotation"),
        ("{good} --hf-config-path nobody/nothing", "finds no config.json of 'nobody/nothing'"),
        ("{model}", "needs a --kv-transfer-config"),
    ],
)
def test_bad_arguments_get_a_clear_error(vllm_is_loaded, model, words, error):
    with pytest.raises(RigError, match=error):
        serving.read([words.format(good=command(model), model=model)])


def test_only_the_users_deployment_runs_and_what_the_rig_lacks_is_not_shown(run, model):
    config = TUTORIAL | {"kv_role": "kv_producer"}
    (model / "config.json").write_text(json.dumps({"num_hidden_layers": 2}))
    options = ["--kv-adapter", TUTORIAL_ADAPTER, "-k", "hand_off_keeps_blocks and not small_pool"]
    result = run(
        "--kv-serve",
        command(model, "-pp", "2", "--seed", "7", config=config),
        *options,
        "--collect-only",
        "-q",
    )
    assert all("block_size:16:16" in line for line in result.outlines if "::" in line)
    first = next(line for line in result.outlines if "::" in line)
    result = run(
        "--kv-serve", command(model, "-pp", "2", "--seed", "7", config=config), *options[:2], first
    )
    assert result.ret == 3
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["kvspec: not shown: the rig cannot honour --pipeline-parallel*"])
    result.stdout.fnmatch_lines(["kvspec: not honoured: --seed 7"])
