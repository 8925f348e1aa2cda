"""Swaps a name inside vLLM for the life of a cluster, and fails loudly if it is not there."""

import contextlib
import sys
from unittest import mock

from gen.rig.errors import RigError


def rebind(stack: contextlib.ExitStack, package: str, name: str, replacement: object) -> None:
    """Replace the global `name` in each loaded module of a package that has it."""
    modules = [
        module
        for path, module in list(sys.modules.items())
        if f"{path}.".startswith(f"{package}.") and name in vars(module)
    ]
    if not modules:
        raise RigError(f"vLLM's API has moved: no module of {package} has `{name}`")
    for module in modules:
        stack.enter_context(mock.patch.object(module, name, replacement))
