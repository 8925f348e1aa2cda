"""Chooses the subjects whose deployments a diff can touch."""

import re
from collections.abc import Collection, Iterator, Sequence

from gen.review.trees import Tree
from gen.rig import factory
from gen.run.deployments.subjects import Subject
from gen.run.releases import table


def touched(subjects: Sequence[Subject], head: Tree, changed: Collection[str]) -> list[Subject]:
    """Those that own a changed module or import one, and the MultiConnectors over those.

    If code that no connector owns leads to the change, only running them says which do: a model's
    layers, for one, are imported by name.
    """
    everyones = [path for each in factory.table().values() for path in each.paths]
    everyones += [path for each in subjects for path in _paths(each)]
    reached, pending = {*changed}, [*changed]
    while pending:
        if not _is_under(module := pending.pop(), everyones):
            return list(subjects)
        # The factory names every connector, but imports only the one that it is asked for.
        found = {e for e in _importers(head, module) - reached if not _is_under(e, [factory.PATH])}
        pending += found
        reached |= found
    return [each for each in subjects if any(owns(each, name) for name in reached)]


def owns(subject: Subject, module: str) -> bool:
    return _is_under(module, list(_paths(subject)))


def _importers(head: Tree, module: str) -> set[str]:
    """The modules that spell out its name, or take it from its package."""
    package, _, leaf = module.rpartition(".")
    start, end = re.escape(package), re.escape(leaf)
    taken = re.compile(rf"({start}\.|from \.+|({start}|\.) import[\s(\w,]*\b){end}\b".encode())
    near = {*head.with_word(package), *(name for name in head.modules if name.startswith(package))}
    return {name for name in near if taken.search(head.texts[name])}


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
