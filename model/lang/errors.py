"""Errors that the commands print as one message, with exit status 2."""

import contextlib
import difflib
import functools
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

_LIBRARIES = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))
_READABLE_CHOICES = 20


class UsageError(Exception):
    """Bad input: an argument, a file or a spec."""


class SpecError(UsageError):
    """A mistake in a spec. `place` is `file:line` once that is known."""

    def __init__(self, problem: str, place: str | None = None) -> None:
        super().__init__(f"{place}: {problem}" if place else problem)
        self.problem = problem
        self.place = place


@functools.cache
def is_spec_file(filename: str) -> bool:
    """Whether the file is a spec's own code, and not the checker's or Python's."""
    path = Path(filename)
    folder = next((each for each in _LIBRARIES if path.is_relative_to(each)), None)
    if folder is None:
        return not filename.startswith("<")
    return "site-packages" in path.relative_to(folder).parts


def unknown(what: str, name: object, choices: Iterable[object]) -> str:
    """Say that `name` is not one of `choices`. Of a long list, name only those that are like it."""
    names = list(map(str, choices))
    if len(names) > _READABLE_CHOICES:
        alike = [each for each in names if str(name).lower() in each.lower()]
        if alike := alike or difflib.get_close_matches(str(name), names):
            return f"unknown {what} {name!r}; did you mean: {', '.join(alike)}"
    valid = ", ".join(names)
    return f"unknown {what} {name!r}; " + (f"choose from: {valid}" if valid else "there are none")


@contextlib.contextmanager
def prefix_errors(place: str) -> Iterator[None]:
    """Put `place` before the message of any UsageError that the block raises."""
    try:
        yield
    except SpecError:
        raise
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None
