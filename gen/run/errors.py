"""A failure that says nothing about a connector."""

from pathlib import Path


class RunError(Exception):
    """A release could not be installed, tested or modelled. The log says why."""

    def __init__(self, problem: str, log: Path) -> None:
        super().__init__(problem)
        self.log = log
