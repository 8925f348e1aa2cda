"""A counterexample as people and the generator see it, and its Informal Trace Format file."""

import enum
import hashlib
import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

import itf_py
import pydantic

from model.lang.errors import UsageError
from model.lang.narration import Call, Saved, Sentence
from model.lang.records import Record
from model.run.files import check_version, parsing, read_text
from model.version import VERSION

FORMAT = 1
SUFFIX = ".itf.json"


class _Part(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="ignore", populate_by_name=True)


class Step(_Part):
    """An action and the state after it. The first step is the initial state."""

    action: str | None
    sentences: list[Sentence] = pydantic.Field(
        default=[], validation_alias="remarks", serialization_alias="remarks"
    )
    calls: list[Call] = []
    seconds: int = 0
    breaks: list[str] = []  # the invariants that are false here for the first time
    reaches: list[str] = []  # the witnesses that are true here for the first time
    state: dict[str, Any] = pydantic.Field(exclude=True)

    @pydantic.field_serializer("sentences")
    def _without_unset_keys(self, sentences: list[Sentence]) -> list[dict[str, str]]:
        return [{k: v for k, v in vars(each).items() if v is not None} for each in sentences]


class Trace(_Part):
    format_version: Literal[1] = 1
    saved_by: str = VERSION
    id: str = pydantic.Field(pattern=r"^[\w.-]+$")
    spec: str
    release: str | None
    scenario: str | None
    config: dict[str, Saved]
    property: str
    finding: str | None = None
    variant: str | None = None  # of the finding: behaviour that no release has
    steps: list[Step] = pydantic.Field(min_length=1, exclude=True)
    # A liveness trace goes on from its last step to this one, for ever.
    loop: int | None = pydantic.Field(None, exclude=True)

    @pydantic.model_validator(mode="after")
    def _loop_is_a_step(self) -> "Trace":
        if self.loop is not None and not 0 <= self.loop < len(self.steps):
            raise ValueError(f"loop must be 0..{len(self.steps) - 1}")
        return self

    def broken(self) -> list[str]:
        """The trace's own property, and every other that it breaks on the way."""
        others = (name for step in self.steps for name in step.breaks)
        return list(dict.fromkeys([self.property, *others]))


def derive_id(spec: str, prop: str, steps: list[Step], scenario: str | None = None) -> str:
    """An id from a hash of the property, the scenario and the actions, in any order."""
    actions = sorted(step.action or "" for step in steps[1:])
    digest = hashlib.sha256(json.dumps([prop, scenario, actions]).encode())
    return f"{''.join(c if c.isalnum() else '-' for c in spec)}-{digest.hexdigest()[:8]}"


def dumps(trace: Trace) -> str:
    """The text of a trace's file, with one line for each state so that diffs are readable."""
    states = [
        itf_py.State({"index": index, **step.model_dump(mode="json", by_alias=True)}, step.state)
        for index, step in enumerate(trace.steps)
    ]
    meta = {"format": "ITF", "kvspec": trace.model_dump(mode="json")}
    variables = list(trace.steps[0].state)
    document = itf_py.trace_to_json(itf_py.Trace(meta, [], variables, states, trace.loop))
    rows = ",\n".join(f"  {json.dumps(state)}" for state in document.pop("states"))
    head = "".join(
        f" {json.dumps(k)}: {json.dumps(v)},\n" for k, v in document.items() if v is not None
    )
    return f'{{\n{head} "states": [\n{rows}\n ]\n}}\n'


def saved_in(folder: Path) -> dict[str, Path]:
    found = {path.name.removesuffix(SUFFIX): path for path in folder.glob(f"*{SUFFIX}")}
    return dict(sorted(found.items()))


def read(path: Path) -> Trace:
    try:
        with parsing(path, "not a kvspec trace"):
            document = json.loads(read_text(path))
            meta = document["#meta"]["kvspec"]
            check_version(path, "trace", meta["format_version"], FORMAT)
            steps = [
                {**state["#meta"], "state": {v: _from_itf(state[v]) for v in document["vars"]}}
                for state in document["states"]
            ]
            return Trace.model_validate(
                {"saved_by": "0.1.0", **meta, "steps": steps, "loop": document.get("loop")}
            )
    except KeyError as error:
        raise UsageError(f"{path}: not a kvspec trace: it has no {error}") from None
    except (AttributeError, RecursionError, TypeError, ValueError) as error:
        raise UsageError(f"{path}: not in the Informal Trace Format: {error}") from None


def _from_itf(value: Any) -> Any:
    """Read a value. itf-py's own records are slow, and equal only in one order of keys."""
    if isinstance(value, list):
        return [_from_itf(item) for item in value]
    if isinstance(value, dict) and not any(key.startswith("#") for key in value):
        return SimpleNamespace(**{name: _from_itf(field) for name, field in value.items()})
    return itf_py.value_from_json(value)


def itf_value(value: Any) -> Any:
    """A value of a state as itf-py takes it. Enums go by name, and None is the string "None"."""
    if isinstance(value, Record):
        return SimpleNamespace(**{name: itf_value(field) for name, field in vars(value).items()})
    if isinstance(value, list):
        return [itf_value(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.name
    return "None" if value is None else value
