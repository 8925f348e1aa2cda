"""Every mutant of the installed vLLM, found without importing it."""

import ast
import importlib.util
import random
from dataclasses import dataclass
from pathlib import Path

from model.lang.errors import UsageError
from tests.bench.mutation import operators, overlay, scope


@dataclass(frozen=True)
class Mutant:
    module: str
    owner: str
    function: ast.FunctionDef
    site: operators.Site

    @property
    def id(self) -> str:
        line, column = self.site.position
        return f"{self.owner}.{self.function.name}:{line}:{column}:{self.site.operator}"

    def install(self) -> None:
        overlay.install(self.module, self.owner, operators.mutated(self.function, self.site))


def mutants(connector: str = "nixl") -> list[Mutant]:
    found = []
    for (module, owner), names in scope.CORE.items():
        methods = methods_of(_source(module), owner)
        for name in names.split():
            if name not in methods:
                raise UsageError(f"scope.py lists {owner}.{name}, which this vLLM does not have")
            found.append((module, owner, methods[name]))
    for module in scope.CONNECTORS[connector].modules:
        classes = (
            each for each in ast.parse(_source(module)).body if isinstance(each, ast.ClassDef)
        )
        for node in classes:
            functions = (each for each in node.body if isinstance(each, ast.FunctionDef))
            found += [(module, node.name, each) for each in filter(scope.is_in_scope, functions)]
    return [Mutant(*each, site) for each in found for site in operators.sites(each[-1])]


def _source(module: str) -> str:
    package = importlib.util.find_spec("vllm")
    if package is None:
        raise UsageError('vLLM is not installed: run `make test`, or install ".[vllm]"')
    path = Path(package.origin).parents[1].joinpath(*module.split(".")).with_suffix(".py")
    if not path.exists():
        raise UsageError(f"scope.py lists {module}, which this vLLM does not have")
    return path.read_text("utf-8")


def methods_of(source: str, owner: str) -> dict[str, ast.FunctionDef]:
    return {
        method.name: method
        for node in ast.parse(source).body
        if isinstance(node, ast.ClassDef) and node.name == owner
        for method in node.body
        if isinstance(method, ast.FunctionDef)
    }


def draw(pool: list[Mutant], seed: int, count: int) -> list[Mutant]:
    """A larger count extends a smaller one."""
    return random.Random(seed).sample(pool, len(pool))[:count]
