"""The file that holds one scenario's tours: the actions that they take, and no states."""

import json
from pathlib import Path
from typing import Annotated, Literal

import pydantic

from model.lang.declarations import Value
from model.lang.errors import UsageError
from model.run.files import check_version, parsing, read_text

FORMAT = 1
SUFFIX = ".tours.json"


class _Part(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")


class Tour(_Part):
    name: str = pydantic.Field(pattern=r"^[a-z0-9_]+$")
    goals: list[str]
    steps: list[str] = pydantic.Field(min_length=1)  # the first is the initial state


class Tours(_Part):
    format_version: Literal[1] = 1
    spec: str
    release: str | None
    scenario: str | None
    settings: dict[str, Value]  # from --set
    tours: Annotated[list[Tour], pydantic.Field(min_length=1)]

    @property
    def id(self) -> str:
        words = filter(None, [self.spec, self.scenario])
        return ".".join("".join(c if c.isalnum() else "-" for c in word) for word in words)


def format_step(label: str, outcome: int) -> str:
    """A step as it is saved: `action`, `action#outcome`, or `#outcome` for an initial state."""
    return f"{label}#{outcome}" if outcome or not label or "#" in label else label


def parse_step(step: str) -> tuple[str, int]:
    label, mark, outcome = step.rpartition("#")
    return (label, int(outcome)) if mark and outcome.isdecimal() else (step, 0)


def dumps(tours: Tours) -> str:
    return tours.model_dump_json(indent=1) + "\n"


def saved_in(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"*{SUFFIX}"))


def read(path: Path) -> Tours:
    with parsing(path, "not a file of tours"):
        document = json.loads(read_text(path))
        if isinstance(document, dict):
            check_version(path, "tour", document.get("format_version"), FORMAT)
        saved = Tours.model_validate(document)
    names = [tour.name for tour in saved.tours]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"{path}: tour {twice[0]} is listed twice")
    return saved
