"""NoCrash: whatever vLLM's own code raises would have killed the engine."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

from gen.rig.errors import RigError
from gen.rig.journal import Journal

_RIG = Path(__file__).parents[1]
_EXECUTOR = str(_RIG / "vllm" / "executor.py")
_INJECTED = "The rig injected this fault."


def injected(error: Exception) -> Exception:
    """Mark an error that the rig raises in a library's place. The code under test must bear it."""
    error.add_note(_INJECTED)
    return error


def _is_ours(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(_RIG)


class CrashMonitor:
    def __init__(self, engine: str, journal: Journal) -> None:
        self._engine, self._journal = engine, journal
        self.has_crashed = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            while _INJECTED in getattr(error, "__notes__", ()) and _is_ours(frames[-1]):
                frames.pop()
            last = frames[-1]
            if _is_ours(last):
                raise RigError(
                    f"the rig itself failed, perhaps on a moved API: {error!r}"
                ) from error
            half = "worker" if any(f.filename == _EXECUTOR for f in frames) else "scheduler"
            place = f"{Path(last.filename).name}:{last.lineno}"
            detail = f"{error!r} in {last.name} ({place}): {last.line}"
            self._journal.report("NoCrash", f"{self._engine} {half}", detail)
            self.has_crashed = True
