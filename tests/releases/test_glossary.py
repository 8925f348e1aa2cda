"""The functions that citations name are in the releases that they are named for."""

import ast
import functools
import importlib.metadata
import importlib.util
import inspect
import re
import sys
from pathlib import Path
from unittest import mock

import pytest

from model import Component
from model.lang import loader
from model.traces import itf
from spec.frame.glossary import GLOSSARIES


@functools.cache
def functions_of(module):
    """From its source, since not every module can be imported on a CPU."""
    package, *rest = module.split(".")
    folder = importlib.util.find_spec(package).submodule_search_locations[0]
    body = ast.parse(Path(folder, *rest).with_suffix(".py").read_text()).body
    classes = {f"{each.name}.": each.body for each in body if isinstance(each, ast.ClassDef)}
    return {
        prefix + member.name
        for prefix, members in {"": body, **classes}.items()
        for member in members
        if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef)
    }


@functools.cache
def is_installed(package, version):
    found = importlib.metadata.distributions(name=package)
    return any(each.version.partition("+")[0] == version for each in found)


def named_in_source(spec):
    """Every attribute of a Component in the spec's modules, though no saved trace may reach it."""
    named, execute = set(), loader._execute

    def resolve(node, module):
        if isinstance(node, ast.Attribute):
            return getattr(resolve(node.value, module), node.attr, None)
        return vars(module).get(node.id) if isinstance(node, ast.Name) else None

    def execute_and_scan(target):  # The loader drops the modules afterwards.
        main = execute(target)
        for module in [each for name, each in sys.modules.items() if name.startswith("spec.")]:
            for node in ast.walk(ast.parse(Path(inspect.getfile(module)).read_bytes())):
                is_attribute = isinstance(node, ast.Attribute)
                if is_attribute and isinstance(resolve(node.value, module), Component):
                    named.add(resolve(node, module).name)
        return main

    with mock.patch.object(loader, "_execute", execute_and_scan):
        loader.load(loader.find(spec))
    return named


def named_for_this_environment():
    """Each environment of the matrix checks the releases that it has."""
    traces = [itf.read(path) for path in itf.saved_in(loader.spec_folder() / "traces").values()]
    named = {}
    for spec, glossary in GLOSSARIES.items():
        steps = (step for trace in traces if trace.spec == spec for step in trace.steps)
        said = [each for step in steps for each in step.sentences]
        functions = {each.function for each in said} | named_in_source(spec)
        versions = dict(re.findall(r"(\w+) (\d\S*)", glossary.named_for.lower().replace("-", "_")))
        for function in filter(None, functions):
            package = function.partition(".")[0]
            if package not in versions or is_installed(package, versions[package]):
                named.setdefault(package, set()).add(function)
    return named


NAMED = named_for_this_environment()
__test__ = bool(NAMED)  # The matrix takes a skip for an error.


@pytest.mark.parametrize("functions", NAMED.values(), ids=list(NAMED))
def test_every_named_function_exists(functions):
    parts = (function.split(":") for function in functions)
    assert [f"{module}:{name}" for module, name in parts if name not in functions_of(module)] == []
