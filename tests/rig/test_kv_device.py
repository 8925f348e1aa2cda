"""What `--kv-device` does where there is no GPU. tests/gpu has the rest."""

import contextlib
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from gen.rig import environment, model
from gen.rig.errors import RigError
from gen.rig.model import KVCache, Work

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run_without_gpu(pytester, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return pytester.runpytest_subprocess


@pytest.mark.parametrize(
    "arguments",
    [
        [ROOT / "tests/generated", "--kv-device", "cuda"],
        [ROOT / "tests/generated", "--kv-device", "cuda", "--kv-stack", "serve"],
        [ROOT / "tests/gpu"],
    ],
    ids=["generated", "serve", "gpu"],
)
def test_cuda_without_a_gpu_is_one_error_and_no_test_runs(run_without_gpu, arguments):
    result = run_without_gpu(*arguments)
    output = "\n".join(result.outlines + result.errlines)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert output.count("cuda needs a GPU") == 1
    assert not any(word in output for word in ("Traceback", "passed", "skipped"))


def test_cuda_without_torch_says_so_and_leaves_the_device_as_it_was(monkeypatch):
    before = environment.device()
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(RigError, match="cuda needs torch"):
        environment.choose_device("cuda")
    assert environment.device() == before


def test_the_writes_for_a_stream_are_those_of_a_pass_that_claims_no_block():
    shape = (3, model.HEADS, 32, model.HEAD_SIZE)
    queued, direct = (KVCache([torch.zeros(shape), torch.zeros(shape)]) for _ in range(2))
    work = Work("a", model.prompt_for("a", 40), [[2, 1]], 5, 40)
    for tensor, index, values in queued.kv_writes([work]):
        tensor.numpy()[index] = values
    direct.forward(work, is_owner=False)
    assert np.any(direct.tensors)
    np.testing.assert_array_equal(queued.tensors, direct.tensors)


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_build_of_mooncake_without_cuda_is_refused_on_a_gpu(
    vllm_is_loaded, monkeypatch, tmp_path, is_installed
):
    from gen.rig.vllm import stand_ins

    name = "mooncake_transfer_engine" + "_non_cuda" * is_installed
    (tmp_path / f"{name}-1.dist-info").mkdir()
    (tmp_path / f"{name}-1.dist-info" / "METADATA").write_text(f"Name: {name}\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    children = {"connectors": [{"kv_connector": "MooncakeConnector"}]}
    config = {"kv_connector": "MultiConnector", "kv_connector_extra_config": children}
    stand_ins.for_this_device(None, config)
    monkeypatch.setattr(environment, "_device", "cuda")
    refusal = pytest.raises(RigError, match="non-cuda, which has no CUDA")
    with refusal if is_installed else contextlib.nullcontext():
        stand_ins.for_this_device(None, config)


@pytest.mark.connector("offloading")
def test_offloadings_gpu_worker_finds_the_world_group_as_it_starts(cluster):
    from vllm.v1.kv_offload.cpu.spec import _all_workers_barrier

    cluster.start()
    with pytest.raises(AssertionError, match="world group"):
        _all_workers_barrier()
    with cluster.engine.worker.as_this_process():
        _all_workers_barrier()


@pytest.mark.connector("offloading")
@pytest.mark.parametrize("how", ["raises", "fails"])
def test_a_copy_is_broken_without_the_stand_ins_of_a_cpu(cluster, how):
    from vllm.v1.kv_offload.cpu.engines.torch import TorchCopyEngine, TorchEngineConfig

    from gen.rig.adapters.offloading.held_jobs import _broken

    cluster.start()
    copies = []
    config = TorchEngineConfig(torch.cuda, lambda *batch, **_: copies.append(batch))
    engine = TorchCopyEngine(config, device_to_cpu=True)
    stream, batch = engine.new_stream(), engine.new_batch(1)
    with _broken(how, copies_files=False), pytest.raises(RuntimeError, match="CUDA error"):
        stream.submit(batch, 1)
        stream.done()
    assert not copies
    stream.submit(batch, 1)
    assert stream.done() and len(copies) == 1
