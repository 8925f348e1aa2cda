"""Where kvspec keeps what it can make again."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from model.lang.errors import UsageError


def home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "kvspec"


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn a failure to write to this folder of the cache into a message that says what to do."""
    try:
        yield
    except OSError as error:
        problem = f"cannot write to {folder}: {error.strerror}"
        raise UsageError(f"{problem}; set XDG_CACHE_HOME") from None
