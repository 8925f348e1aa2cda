"""Keeps vLLM on the chosen device and on loopback. `prepare` must run before vLLM is imported."""

import importlib.metadata
import multiprocessing
import os
import random
import socket
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from gen.rig.errors import RigError

LOOPBACK = "127.0.0.1"
# Below the ephemeral range, where a port that was free a moment ago can go to an outgoing socket.
_PORTS = range(20000, 32000)
# Nor may another run take a port before its engine binds it: vLLM would wait for ever.
_claims: deque[socket.socket] = deque()
_CLAIMS_KEPT = 8
_VARIABLES = {
    "cpu": {
        "CUDA_VISIBLE_DEVICES": "",
        # TCP needs no cache of registrations, and its hooks take each process 0.4 s to install.
        "UCX_MEM_MMAP_HOOK_MODE": "none",
        # In host memory nixl does without these, and weighing them is half of an agent's cost.
        "UCX_PROTOS": "^*rndv*,am/*zcopy*,am/*short*",
        "UCX_TLS": "tcp",
    },
    "cuda": {"UCX_TLS": "tcp,cuda_copy,cuda_ipc"},
}
DEVICES = tuple(_VARIABLES)
_device, _gpus = "cpu", 0


def choose_device(name: str) -> None:
    """Choose where the KV cache is. Call it before `prepare`."""
    global _device, _gpus
    if name == "cuda":
        # A child asks: CUDA starts threads, and with those only root can enter a namespace.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            _gpus = child.submit(_count_gpus).result()
        # Streams that share one of the driver's queues would wait behind each other's gates.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    _device = name


def inherit_device() -> None:
    """Take the choice of the process that called `prepare` and started this one."""
    global _device
    _device = os.environ["VLLM_TARGET_DEVICE"]


def _count_gpus() -> int:
    try:
        import torch
    except ImportError as error:
        raise RigError(f"--kv-device cuda needs torch: {error}") from None
    if not torch.cuda.is_available():
        raise RigError(f"--kv-device cuda needs a GPU, and torch {torch.__version__} sees none")
    return int(torch.cuda.device_count())


def device() -> str:
    """Where the KV cache is."""
    return _device


def lack_of_gpus(workers: int) -> str | None:
    """Why a server cannot have so many. Servers share GPUs, but a server's workers cannot."""
    if _device == "cuda" and workers > _gpus:
        return f"a server with {workers} workers needs as many GPUs, and torch sees {_gpus}"
    return None


def refuse_on_gpu(distribution: str) -> None:
    """For a build without CUDA, which would take the GPU's addresses for the host's."""
    if _device == "cuda" and any(importlib.metadata.distributions(name=distribution)):
        raise RigError(f"--kv-device cuda cannot run with {distribution}, which has no CUDA")


def installed_release() -> str:
    try:
        return importlib.metadata.version("vllm")
    except importlib.metadata.PackageNotFoundError:
        raise RigError('vLLM is not installed: run `make test`, or install ".[vllm]"') from None


def prepare() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.update(
        _VARIABLES[_device],
        DO_NOT_TRACK="1",
        HF_HUB_OFFLINE="1",
        MC_FORCE_TCP="1",  # This and the next are Mooncake's.
        MC_TCP_BIND_ADDRESS=LOOPBACK,
        OMP_NUM_THREADS="1",
        UCX_MODULES="^ib",  # With the system's libibverbs beside nixl's own, the exit crashes.
        UCX_NET_DEVICES="lo",
        VLLM_CACHE_ROOT=str(cache / "kvspec" / f"vllm-{installed_release()}"),
        VLLM_HOST_IP=LOOPBACK,  # Else vLLM finds its address by routing to a public one.
        VLLM_NIXL_SIDE_CHANNEL_HOST=LOOPBACK,
        VLLM_NO_USAGE_STATS="1",
        VLLM_PLUGINS="",
        VLLM_TARGET_DEVICE=_device,
    )
    os.environ.setdefault("GLOG_minloglevel", "1")
    os.environ.setdefault("MC_LOG_LEVEL", "WARNING")
    os.environ.setdefault("NIXL_LOG_LEVEL", "ERROR")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    # NIXL needs it. The CPU platform would choose once for all tests, by the first one's connector.
    os.environ.setdefault("VLLM_SSM_CONV_STATE_LAYOUT", "DS")


def free_port() -> int:
    # Not `random.sample`: vLLM and Hypothesis seed that, and parallel runs would collide.
    for port in random.SystemRandom().sample(_PORTS, 100):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0kvspec-port-{port}")  # An abstract name, which ends with its process.
            with socket.socket() as probe:
                probe.bind((LOOPBACK, port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > _CLAIMS_KEPT:
            _claims.popleft().close()
        return port
    raise RigError(f"found no free port from {_PORTS.start} to {_PORTS.stop}")
