"""Gets a cluster for a connector's name. vLLM is imported only when a function here is called."""

import contextlib
import functools
import importlib
import importlib.metadata
from collections.abc import Callable
from typing import Any

from gen.rig import contract, environment
from gen.rig.adapters import transport_module
from gen.rig.contract.target import TUTORIAL, TUTORIAL_ADAPTER, Target
from gen.rig.errors import RigError
from gen.rig.vllm import originals


def import_vllm() -> None:
    """Import what every cluster needs. It starts no thread, so the process can still fork."""
    environment.prepare()
    importlib.import_module("gen.rig.vllm.engine_core").shared_model_config()


def prepare_for_forks() -> None:
    """Do once what each fork's first cluster would. If any of it fails, `load` says why."""
    # vLLM asks which package has nixl, and that reads every package's list of files.
    packages = importlib.metadata.packages_distributions()
    importlib.metadata.packages_distributions = lambda: packages
    with contextlib.suppress(Exception, RigError):
        importlib.import_module("gen.rig.cluster")
        originals.check(importlib.import_module("gen.rig.vllm.internals").VLLM)
        # Each sets a global when first called. If a test did that, a review would select more.
        importlib.import_module("vllm.v1.utils").record_function_or_nullcontext("")
        importlib.import_module("vllm.utils.torch_utils").current_stream()


def load(connector: str, target: Target | None = None) -> Callable[[], Any]:
    """Returns the function that makes a new cluster, which is a context manager.

    `target` is what the contract runs on: by default, the tutorial's connector. One cluster is
    started here, so that no test pays for vLLM's lazy imports. Raises RigError if the installed
    vLLM lacks a module, or if the target cannot start.
    """
    environment.prepare()
    try:
        cluster = importlib.import_module("gen.rig.cluster").Cluster
        transport = importlib.import_module(transport_module(connector)).TRANSPORT
    except ImportError as error:
        vllm = environment.installed_release()
        raise RigError(f"the rig cannot drive {connector} on vLLM {vllm}: {error}") from error
    if connector == contract.NAME:
        target = target or Target(TUTORIAL, TUTORIAL_ADAPTER)
        importlib.import_module("gen.rig.contract.startup").check(target)
        return functools.partial(cluster, transport, target)
    with cluster(transport) as first:
        first.start()
    return functools.partial(cluster, transport)


load_once = functools.cache(load)
