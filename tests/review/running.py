"""Runs a small tree with probes, in this process."""

import importlib
import sys
from unittest import mock

from gen.review import probes


def tree(folder, **modules):
    (folder / "vllm").mkdir(parents=True, exist_ok=True)
    for name, text in ({"__init__": ""} | modules).items():
        path = folder / "vllm" / f"{name.replace('.', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    return folder


def run(folder, imported, test, on_caught=lambda _: None):
    """The facts of importing some modules, and those of the test, which is given the modules."""
    with (
        mock.patch.dict(sys.modules),
        mock.patch.multiple(sys, path=[str(folder), *sys.path], meta_path=[*sys.meta_path]),
    ):
        for name in [name for name in sys.modules if name.partition(".")[0] == "vllm"]:
            del sys.modules[name]
        importlib.invalidate_caches()
        probes.install("vllm", on_caught)
        probes.take()
        modules = [importlib.import_module(name) for name in imported]
        at_import = probes.take()
        test(*modules)
        return at_import, probes.take()
