"""Lends the review's terminal to a child for its progress. All else that it prints is logged."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator

from tqdm import tqdm

from model.run import pool

_VARIABLE = "KVSPEC_PROGRESS_FD"


@contextlib.contextmanager
def lent(variables: dict[str, str]) -> Iterator[list[int]]:
    """Yields the descriptors that the child must inherit, and names them in its `variables`."""
    if not sys.stderr.isatty():
        yield []
        return
    with os.fdopen(os.dup(sys.stderr.fileno()), "wb") as terminal:
        variables[_VARIABLE] = str(terminal.fileno())
        yield [terminal.fileno()]


def bar(title: str, unit: str) -> pool.Bar | None:
    if _VARIABLE not in os.environ:
        return None
    terminal = os.fdopen(int(os.environ[_VARIABLE]), "w", closefd=False)
    return functools.partial(
        tqdm, desc=title, unit=f" {unit}", file=terminal, dynamic_ncols=True, leave=False
    )
