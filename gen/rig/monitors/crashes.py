"""NoCrash: whatever vLLM's own code raises would have killed the engine."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

from gen.rig import causes, gaps
from gen.rig.errors import RigError
from gen.rig.journal import Journal

_EXECUTOR = str(Path(__file__).parents[1] / "vllm" / "executor.py")
_INJECTED = "The rig injected this fault."


def injected(error: Exception) -> Exception:
    """Mark an error that the rig raises in a library's place. The code under test must bear it."""
    error.add_note(_INJECTED)
    return error


def rigs_gap(error: BaseException) -> str | None:
    """What the rig lacks, unless the error is the code's own or one that it must bear."""
    return None if _INJECTED in getattr(error, "__notes__", ()) else gaps.gap(error)


def described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    last = next((f for f in reversed(frames) if not gaps.is_ours(f.filename)), frames[-1])
    place = f"{Path(last.filename).name}:{last.lineno}"
    detail = f"{error!r} in {last.name} ({place}): {last.line}"
    if (own := causes.own_line(error)) and f"({place})" not in own:
        detail += f"; reached from {own}"
    return detail + causes.behind(error)


class CrashMonitor:
    def __init__(self, engine: str, journal: Journal) -> None:
        self._engine, self._journal = engine, journal
        self.has_crashed = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if gap := rigs_gap(error):
                raise RigError(gap) from error
            frames = traceback.extract_tb(error.__traceback__)
            half = "worker" if any(f.filename == _EXECUTOR for f in frames) else "scheduler"
            self._journal.report("NoCrash", f"{self._engine} {half}", described(error))
            self.has_crashed = True
