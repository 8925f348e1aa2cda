"""The table of the connectors in vLLM's factory. It does not import vLLM.

Each module here that has ENTRIES adds them. A function that takes a config covers a
MultiConnector's children too.
"""

import ast
import functools
import importlib
import pkgutil
from collections.abc import Iterator

from gen.rig.factory.entry import Config, Entry
from gen.rig.factory.source import text_of

PATH = "distributed/kv_transfer/kv_connector/factory.py"


@functools.cache
def table() -> dict[str, Entry]:
    return {each.name: each for _, each in sorted(_entries(), key=lambda pair: pair[1].name)}


def modules() -> dict[str, str]:
    """The module that has each connector's entry."""
    return {each.name: module for module, each in _entries()}


def _entries() -> Iterator[tuple[str, Entry]]:
    for name in (f"{__name__}.{each.name}" for each in pkgutil.iter_modules(__path__)):
        yield from ((name, each) for each in getattr(importlib.import_module(name), "ENTRIES", ()))


def registered() -> dict[str, str]:
    """The module of each connector that the factory registers, by name."""
    found = {}
    for node in ast.walk(ast.parse(text_of(PATH) or b"")):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".register_connector"):
            given = dict(zip(("name", "module_path"), node.args, strict=False))
            given |= {str(each.arg): each.value for each in node.keywords}
            match given.get("name"), given.get("module_path"):
                case ast.Constant(str(name)), ast.Constant(str(module)):
                    found[name] = module
    return found


def configs() -> dict[str, Config]:
    """What the default sample runs, by label. One that the table lacks gets the plainest."""
    found: dict[str, Config] = {}
    for name in registered():
        entry = table().get(name)
        own = entry.configs if entry else {name: {"kv_connector": name, "kv_role": "kv_both"}}
        found |= {label: own[label] for label in own if not entry or entry.has_config(label)}
    return found


def children_of(config: Config) -> list[Config]:
    """Those of a MultiConnector. What is malformed is left for vLLM to refuse."""
    extra = config.get("kv_connector_extra_config")
    is_multi = config.get("kv_connector") == "MultiConnector" and isinstance(extra, dict)
    children = extra.get("connectors") if is_multi and extra else None
    is_list = isinstance(children, list) and all(isinstance(each, dict) for each in children)
    return children if is_list and children else []


def entry_of(config: Config) -> Entry | None:
    """vLLM takes a class from `kv_connector_module_path` even if the factory has its name."""
    is_outside = config.get("kv_connector_module_path")
    return None if is_outside else table().get(str(config.get("kv_connector")))


def entries_of(config: Config) -> Iterator[Entry]:
    if entry := entry_of(config):
        yield entry
    for child in children_of(config):
        yield from entries_of(child)
