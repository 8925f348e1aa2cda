"""Ways into vLLM's internals, which differ by release."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import vllm

from gen.rig.errors import OutOfDate

VLLM = Path(vllm.__file__).parent


@functools.cache
def _loaded(package: str, generation: int) -> list[ModuleType]:
    """There are thousands of modules to go through, so it looks again only after an import."""
    modules = list(sys.modules.items())
    return [module for path, module in modules if f"{path}.".startswith(f"{package}.")]


def rebind(stack: contextlib.ExitStack, package: str, name: str, replacement: object) -> None:
    """Replace the global `name` in each loaded module of a package, or fail loudly."""
    modules = [module for module in _loaded(package, len(sys.modules)) if name in vars(module)]
    if not modules:
        raise OutOfDate(f"vLLM's API has moved: no module of {package} has `{name}`")
    for module in modules:
        stack.enter_context(mock.patch.object(module, name, replacement))


def call_with_known(function: Callable[..., Any], **keywords: Any) -> Any:
    """Pass only the keywords that this release has. One that it lacks and needs still raises."""
    known = _keywords_of(function)
    return function(**{name: value for name, value in keywords.items() if name in known})


@functools.lru_cache(maxsize=64)
def _keywords_of(function: Callable[..., Any]) -> frozenset[str]:
    fields = getattr(function, "__struct_fields__", None)
    return frozenset(fields or inspect.signature(function).parameters)
