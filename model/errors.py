"""Errors that the commands print as one message, with exit status 2."""

from collections.abc import Iterable


class UsageError(Exception):
    """Bad input: an argument, a file or a spec."""


class SpecError(UsageError):
    """A mistake in a spec. `place` is `file:line` once that is known."""

    def __init__(self, problem: str, place: str | None = None) -> None:
        super().__init__(f"{place}: {problem}" if place else problem)
        self.problem = problem
        self.place = place


def unknown(what: str, name: object, choices: Iterable[object]) -> str:
    """Say that `name` is not one of `choices`."""
    valid = ", ".join(map(str, choices))
    return f"unknown {what} {name!r}; " + (f"choose from: {valid}" if valid else "there are none")
