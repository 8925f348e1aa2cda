"""Chooses the subjects whose deployments a diff can touch."""

from collections.abc import Collection, Iterator, Sequence

from gen.review.reach import is_named_for_it
from gen.review.trees import Tree
from gen.rig import factory
from gen.run.deployments.subjects import Subject
from gen.run.releases import table


def touched(
    subjects: Sequence[Subject], head: Tree, changed: Collection[str], imported: Collection[str]
) -> list[Subject]:
    """All of them, if the generated tests have `imported` a changed module that no connector owns.

    Otherwise those that own a changed module or import one, and the MultiConnectors over those.
    """
    everyones = [path for each in factory.table().values() for path in each.paths]
    everyones += [path for each in subjects for path in _paths(each)]
    shared = (each for each in changed if not _is_under(each, everyones))
    if any(each in imported or is_named_for_it(each) for each in shared):
        return list(subjects)
    return [each for each in subjects if any(_uses(each, head, name) for name in changed)]


def owns(subject: Subject, module: str) -> bool:
    return _is_under(module, list(_paths(subject)))


def _uses(subject: Subject, head: Tree, module: str) -> bool:
    paths = list(_paths(subject))
    own = [name for name in head.modules if _is_under(name, paths)]
    return _is_under(module, paths) or bool(own and head.with_word(module, own))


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
