"""A failure that says nothing about a connector."""

from pathlib import Path

_LINES = 30


class RunError(Exception):
    """A release could not be installed or tested."""

    def __init__(self, problem: str, log: Path | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.log = log

    def log_tail(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines() if self.log else []
        return "\n".join(lines[-_LINES:])
