"""A draw's results: a line of JSON for each run of a mutant. Its last one counts."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from model.lang.errors import UsageError


@dataclass(frozen=True)
class Result:
    mutant: str
    kind: str
    detail: str
    test: str | None  # the one that failed
    reached_by: int  # tests
    ran: int  # of those, before one caught it or its time was up
    seconds: float
    suite: str  # a digest of the tests and the rig


def read(path: Path) -> dict[str, Result]:
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    try:
        return {(result := Result(**json.loads(line))).mutant: result for line in lines}
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} does not hold this benchmark's results: {error}") from None


def append(path: Path, result: Result) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(dataclasses.asdict(result)) + "\n")
