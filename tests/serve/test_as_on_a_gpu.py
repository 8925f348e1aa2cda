"""What servers do only with `--kv-device cuda`, as far as that can be run without a GPU."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from gen.rig import environment, loading
from gen.rig.errors import NotExercised
from gen.run import releases, requirements
from gen.run.hooks import served_tests

ROOT = Path(__file__).parents[2]
# vLLM's own parser, config and choice of attention, on its CUDA platform with an H100 made up.
ON_AN_H100 = """
import json, sys
from types import SimpleNamespace
from unittest import mock
for name in ("_C_stable_libtorch", "vllm_flash_attn._vllm_fa2_C", "vllm_flash_attn._vllm_fa3_C"):
    sys.modules[f"vllm.{name}"] = mock.Mock()  # It needs the driver.
import torch, vllm.platforms
from vllm.platforms.cuda import NonNvmlCudaPlatform
from vllm.platforms.interface import DeviceCapability

class H100(NonNvmlCudaPlatform):
    get_device_capability = classmethod(lambda *_, **__: DeviceCapability(9, 0))
    get_device_name = classmethod(lambda *_, **__: "NVIDIA H100")
    get_device_total_memory = classmethod(lambda *_, **__: 80 * 2**30)

vllm.platforms._current_platform = H100()
for kind in ("fp8", "block_fp8", "fp4"):  # vLLM asks its library as it is imported.
    setattr(torch.ops._C, f"cutlass_scaled_mm_supports_{kind}", lambda _: False)
import gen.rig.serve.inside.main
from gen.rig import environment
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.attention.selector import get_attn_backend
from vllm.v1.worker.utils import request_memory

parser = FlexibleArgumentParser()
ServeSubcommand().subparser_init(parser.add_subparsers())
arguments = parser.parse_args(["serve", *sys.argv[1:]])
arguments.model = arguments.model_tag
config = AsyncEngineArgs.from_cli_args(arguments).create_engine_config()
with set_current_vllm_config(config):
    backend = get_attn_backend(config.model_config.get_head_size(), torch.float32, "auto")
shared = SimpleNamespace(total_memory=80 * 2**30, free_memory=4 * 2**30, device_="cuda:0")
request_memory(shared, config.cache_config)
print(json.dumps({
    "device": environment.device(),
    "worker": config.parallel_config.worker_cls,
    "attention": backend.get_name(),
    "graphs": config.compilation_config.cudagraph_mode.name,
    "dtype": str(config.model_config.dtype),
    "async": config.scheduler_config.async_scheduling,
}))
"""


@pytest.fixture(scope="module", autouse=True)
def _vllm():
    loading.import_vllm()


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(environment, "_device", "cuda")
    monkeypatch.setattr(environment, "_gpus", 1)


def module(name):
    return importlib.import_module(f"gen.rig.{name}")


def settings(connector="NixlConnector", **others):
    config = {"kv_connector": connector, "kv_role": "kv_producer"}
    return module("vllm.engine_core").EngineSettings(config, 2, **others)


def test_vllm_takes_the_arguments_on_a_gpu_that_other_servers_use(one_gpu):
    fleet, launch, variables = module("serve.fleet"), module("serve.launch"), {}
    with (
        mock.patch.dict(os.environ),
        mock.patch.object(
            launch.forkserver, "ensure_running", lambda: variables.update(os.environ)
        ),
        mock.patch.object(launch, "prepare", launch.prepare.__wrapped__),
        mock.patch.object(fleet, "Server") as server,
    ):
        del os.environ["UCX_PROTOS"]  # This process was prepared for a CPU.
        with fleet.Fleet(None) as made:
            made.start("prefill", settings(is_async=True), {}, [])
            command = [sys.executable, "-c", ON_AN_H100, *server.call_args.args[1]]
            done = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == {
        "device": "cuda",
        "worker": "vllm.v1.worker.gpu_worker.Worker",
        "attention": "TRITON_ATTN",
        "graphs": "NONE",
        "dtype": "torch.float32",
        "async": True,
    }
    assert not variables.keys() & {"TRITON_INTERPRET", "UCX_PROTOS"}


@pytest.mark.parametrize("layout", [{"ranks": 2}, {"stages": 2}])
def test_a_server_with_more_workers_than_gpus_is_not_started(one_gpu, layout):
    fleet, transport = mock.Mock(), module("serve.nixl").ServedPull
    with (
        module("serve.cluster").ServedCluster(transport, fleet, **layout) as cluster,
        pytest.raises(NotExercised, match="2 workers needs as many GPUs, and torch sees 1"),
    ):
        cluster.start()
    fleet.start.assert_not_called()


def test_a_test_with_two_ranks_says_so_as_it_is_collected(one_gpu, monkeypatch):
    source = "cluster.start(prefill_ranks=2)"
    assert "GPUs" in served_tests.why_not_here("nixl-pull", source)
    monkeypatch.setattr(environment, "_gpus", 2)
    assert served_tests.why_not_here("nixl-pull", source) is None


@pytest.mark.parametrize("build", ["-non-cuda", "", "-cuda13"])
def test_mooncake_needs_a_build_with_cuda(one_gpu, monkeypatch, build):
    name = "mooncake-transfer-engine"
    monkeypatch.setattr(releases, "installed", {name + build: "0.3.13"}.get)
    assert requirements.has_package(f"{name}-non-cuda") == (build != "-non-cuda")
    if build == "-non-cuda":
        with pytest.raises(NotExercised, match=f"needs {name} or {name}-cuda13"):
            module("serve.cluster")._check_for_gpu(settings("MooncakeConnector"))


def test_a_spawned_engine_and_worker_have_their_gates_and_leave_nothing():
    class Spawned(module("serve.offloading").ServedOffloading):
        def variables(self, name):
            return {"VLLM_WORKER_MULTIPROC_METHOD": "spawn"}

    with (
        module("serve.fleet").Fleet(None) as fleet,
        module("serve.cluster").ServedCluster(Spawned, fleet) as cluster,
    ):
        cluster.start(blocks=2)
        worker = cluster.servers[0]._family()[-1]
        maps = [each.path for each in worker.memory_maps()]
        semaphores = [each.removesuffix(" (deleted)") for each in maps if "sem.mp-" in each]
        cluster.router.submit("a")
        cluster.engine.begin_step()
        assert cluster.view()["engine.in_step"]
        cluster.run_to_rest()
        assert "a" in cluster.engine.answers_by_name
    assert semaphores  # A forked worker's has no name.
    assert not any(Path(each).exists() for each in semaphores)
