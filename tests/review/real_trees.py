"""The command on copies of the installed vLLM. Each imports it anew: `make test` leaves it out."""

import importlib.util
import json
import shutil
from pathlib import Path

import pytest

from gen.review.__main__ import main
from gen.review.child import Stopped

WORKER = "vllm/distributed/kv_transfer/kv_connector/v1/nixl/pull_worker.py"
OPTIONS = ["--connector=nixl-pull", "--only=test_release_leaves_metadata", "--json"]


@pytest.fixture
def head(tmp_path):
    """As cloned: without what a build adds."""
    installed = Path(importlib.util.find_spec("vllm").origin).parent
    built = ["*.so", "*.cubin", "vllm-rs", "_version.py", "__pycache__"]
    built += ["deep_gemm", "triton_kernels"]
    shutil.copytree(installed, tmp_path / "vllm", ignore=shutil.ignore_patterns(*built))
    return tmp_path


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def test_a_fix_that_is_undone(head, capsys):
    edit(head / WORKER, "if meta.awaiting_kvs or any(meta.local_block_ids):", "if True:")
    before = sorted((head / "vllm").rglob("*"))
    assert main([f"--head={head}", *OPTIONS]) == 1
    (entry,) = json.loads(capsys.readouterr().out)["differences"]
    assert (entry["kind"], entry["findings"]) == ("newly broken", ["release-leaves-metadata"])
    assert sorted((head / "vllm").rglob("*")) == before


def test_a_method_that_has_moved(head, capsys):
    edit(head / "vllm/v1/core/sched/scheduler.py", "self.kv_cache_manager", "self.manager")
    assert main([f"--head={head}", *OPTIONS]) == 3
    assert "kv_cache_manager" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "test"),
    [
        (  # The runner drops its connector.
            "self.kv_connector = get_kv_connector(",
            "self.kv_connector = NO_OP_KV_CONNECTOR or get_kv_connector(",
            "is broken in the",
        ),
        (  # An early stage returns no output of its connector, as in vllm-project/vllm#28768.
            "ModelRunnerOutput.with_kv_conn_output_only(kv_connector_output)\n"
            "            output = ModelRunnerOutput.with_ec",
            "ModelRunnerOutput.with_kv_conn_output_only(None)\n"
            "            output = ModelRunnerOutput.with_ec",
            "[nixl-pull-pp2]",
        ),
    ],
    ids=["no connector", "silent stage"],
)
def test_a_break_in_what_the_rig_stands_in_for(head, capsys, monkeypatch, old, new, test):
    def stopped(*_):
        raise Stopped("the rig sees neither, and takes minutes")

    monkeypatch.setattr("gen.review.review._on_the_rig", stopped)
    edit(head / "vllm/v1/worker/gpu/model_runner.py", old, new)
    assert main([f"--head={head}", "--connector=nixl-pull"]) == 1
    report = capsys.readouterr().out
    assert "newly broken: on real servers" in report and test in report
