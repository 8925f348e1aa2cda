"""Chooses the subjects whose deployments a diff can touch."""

import re
from collections.abc import Collection, Iterator, Sequence

from gen.review.trees import Tree
from gen.rig import factory
from gen.run.deployments.subjects import Subject
from gen.run.releases import table

_DOTTED = re.compile(r"vllm\.[\w.]+")
_FROM = re.compile(r"from (\.*)([\w.]*) import (\((?:#.*|[^)])*|.*)")


def touched(subjects: Sequence[Subject], head: Tree, changed: Collection[str]) -> list[Subject]:
    """Those that own a changed module or import one, and the MultiConnectors over those.

    All of them, if code that no connector owns has changed or imports the change. Only a run
    says which of those reach it, since a model's layers, for one, are imported by name.
    """
    everyones = [path for each in factory.table().values() for path in each.paths]
    everyones += [path for each in subjects for path in _paths(each)]
    # The factory names every connector, but imports only the one that it is asked for.
    named = {e: _named_in(head, e) for e in head.modules if not _is_under(e, [factory.PATH])}
    reached, pending = {*changed}, [*changed]
    while pending:
        if not _is_under(module := pending.pop(), everyones):
            return list(subjects)
        found = {each for each, names in named.items() if f" {module}." in names} - reached
        pending += found
        reached |= found
    return [each for each in subjects if any(owns(each, name) for name in reached)]


def owns(subject: Subject, module: str) -> bool:
    return _is_under(module, list(_paths(subject)))


def _named_in(head: Tree, module: str) -> str:
    """The dotted names that it imports or spells out, each between a space and a dot."""
    text, package = head.texts[module].decode("latin-1"), head.path(module).split("/")[:-1]
    names = _DOTTED.findall(text)
    for dots, source, listed in _FROM.findall(text):
        parts = [*package[: len(package) + 1 - len(dots)] * bool(dots), *filter(None, [source])]
        names += (".".join([*parts, each]) for each in re.findall(r"[\w*]+", listed))
    return "".join(f" {each}." for each in names)


def _paths(subject: Subject) -> Iterator[str]:
    for entry in subject.entries:
        yield from entry.paths
    if not subject.target:
        yield from map(_path, table().connectors[subject.connector].modules)
    elif subject.may_refuse:  # The table lacks it.
        yield _path(factory.registered()[subject.target.name])


def _is_under(module: str, paths: Sequence[str]) -> bool:
    path = _path(module)
    return any(each.startswith(tuple(paths)) for each in (f"{path}.py", f"{path}/"))


def _path(module: str) -> str:
    return module.removeprefix("vllm.").replace(".", "/")
