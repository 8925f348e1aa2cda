"""The functions that citations name are in the releases that they are named for."""

import ast
import functools
import importlib.metadata
import importlib.util
import re
from pathlib import Path

import pytest

from spec.glossary import GLOSSARIES


@functools.cache
def methods_of(module):
    """From its source, since not every module can be imported on a CPU."""
    package, *rest = module.split(".")
    folder = importlib.util.find_spec(package).submodule_search_locations[0]
    classes = ast.parse(Path(folder, *rest).with_suffix(".py").read_text()).body
    return {
        f"{each.name}.{member.name}"
        for each in classes
        if isinstance(each, ast.ClassDef)
        for member in each.body
        if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef)
    }


def is_installed(package, version):
    found = importlib.metadata.distributions(name=package)
    return any(each.version.partition("+")[0] == version for each in found)


def named_for_this_environment():
    """Each environment of the matrix checks the releases that it has."""
    named = {}
    for glossary in GLOSSARIES.values():
        versions = dict(re.findall(r"(\w+) (\d\S*)", glossary.named_for.lower().replace("-", "_")))
        for function in filter(None, (each.function for each in glossary.phrases)):
            package = function.partition(".")[0]
            named.setdefault((package, versions[package]), set()).add(function)
    return {" ".join(release): each for release, each in named.items() if is_installed(*release)}


NAMED = named_for_this_environment()
__test__ = bool(NAMED)  # The matrix takes a skip for an error.


@pytest.mark.parametrize("functions", NAMED.values(), ids=list(NAMED))
def test_every_named_function_exists(functions):
    parts = (function.split(":") for function in functions)
    assert [f"{module}:{name}" for module, name in parts if name not in methods_of(module)] == []
