"""Runs a small tree with probes, in this process."""

import contextlib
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


@contextlib.contextmanager
def another_vllm():
    """`mock.patch.dict` would empty `sys.modules` for a moment, under any thread that imports."""

    def take():
        names = [name for name in [*sys.modules] if name.partition(".")[0] == "vllm"]
        return {name: sys.modules.pop(name) for name in names}

    real = take()
    try:
        yield
    finally:
        take()
        sys.modules.update(real)


def run(folder, imported, test, on_caught=lambda _: None):
    """The facts of importing some modules, and those of the test, which is given the modules."""
    with (
        another_vllm(),
        mock.patch.multiple(sys, path=[str(folder), *sys.path], meta_path=[*sys.meta_path]),
    ):
        importlib.invalidate_caches()
        probes.install("vllm", on_caught)
        probes.take()
        modules = [importlib.import_module(name) for name in imported]
        at_import = set(probes.take())
        test(*modules)
        return at_import, set(probes.take())
