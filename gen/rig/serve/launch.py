"""Forks each server from one process that has imported vLLM, which is most of a start's cost."""

import functools
import importlib
import multiprocessing
import os
import sys
from multiprocessing import forkserver
from multiprocessing.process import BaseProcess
from pathlib import Path
from unittest import mock

from gen.rig import environment

_MAIN = "gen.rig.serve.inside.main"
_BY_DEVICE = {
    "cpu": {
        "TRITON_INTERPRET": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_WORKER_MULTIPROC_METHOD": "fork",  # It spares each process the imports.
    },
    "cuda": {
        "TRITON_F32_DEFAULT": "ieee",  # Else attention keeps 10 bits, which looks like wrong KV.
        "VLLM_USE_FLASHINFER_SAMPLER": "0",  # It would be compiled first, with nvcc.
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # Any import may have started CUDA.
    },
}
_VARIABLES = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "TOKENIZERS_PARALLELISM": "false",
    "TORCH_COMPILE_DISABLE": "1",
    "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": "86400",  # A test may hold a step.
    "VLLM_SERVER_DEV_MODE": "1",  # for /reset_prefix_cache
}


@functools.cache
def prepare() -> None:
    """Returns at once, and the import goes on beside the caller."""
    environment.prepare()
    variables = _VARIABLES | _BY_DEVICE[environment.device()]
    multiprocessing.set_forkserver_preload([_MAIN])
    with mock.patch.dict(os.environ, variables, PYTHONPATH=os.pathsep.join(sys.path)):
        forkserver.ensure_running()


def start(
    arguments: list[str], variables: dict[str, str], stand_ins: list[str], log: Path
) -> BaseProcess:
    """The process leads a group of its own."""
    prepare()
    process = multiprocessing.get_context("forkserver").Process(
        target=_serve, args=(arguments, variables, stand_ins, log)
    )
    process.start()
    return process


def _serve(
    arguments: list[str], variables: dict[str, str], stand_ins: list[str], log: Path
) -> None:
    os.setsid()
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    importlib.import_module(_MAIN).serve(arguments, variables, stand_ins)
