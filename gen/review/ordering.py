"""Finds the locks and waits that a diff takes away. No test can show that it is safe."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from gen.review.statements import Function, Statement

_LOCK = re.compile(r"(?<![bc])lock|condition|mutex", re.IGNORECASE)
_WAITS = frozenset({"acquire", "synchronize", "wait_event", "wait_stream"})


def dropped(removed: Iterable[Statement], added: Iterable[Statement]) -> list[Statement]:
    """Those that take a lock or wait for a device, unless that has only moved."""
    before = [(each, name) for each in removed for name in _orders_by(each)]
    lost = Counter(name for _, name in before) - Counter(n for s in added for n in _orders_by(s))
    return [each for each, name in before if name in lost]


def leaves_its_lock(was: Statement, now: Statement) -> bool:
    return not was.is_logged and bool({*_locks_around(was)} - {*_locks_around(now)})


def _orders_by(each: Statement) -> set[str]:
    return {*_locks(each)} | (set() if each.is_import else each.names & _WAITS)


def _locks(each: Statement) -> Iterator[str]:
    for item in each.node.items if isinstance(each.node, ast.With | ast.AsyncWith) else ():
        name = ast.unparse(item.context_expr).partition("(")[0].rpartition(".")[2]
        if _LOCK.search(name):
            yield name


def _locks_around(each: Statement) -> Iterator[str]:
    if each.parent and not isinstance(each.parent.node, Function):  # It may be called later.
        yield from _locks(each.parent)
        yield from _locks_around(each.parent)
