"""Reads the files that users edit, and writes files whole or not at all."""

import contextlib
import json
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

import pydantic

from model.lang.errors import UsageError

MAX_BYTES = 16 * 2**20


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def check_version(path: Path, what: str, found: object, known: int) -> None:
    """Refuse an unknown format. Call it first, since a newer one may differ in anything."""
    if found != known:
        advice = ", so upgrade it" if isinstance(found, int) and found > known else ""
        raise UsageError(f"{path}: {what} format {found!r}; this kvspec reads {known}{advice}")


@contextlib.contextmanager
def parsing(path: Path, if_invalid: str = "") -> Iterator[None]:
    """Turn an error in a file's syntax or contents into a UsageError that names the file."""
    try:
        yield
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        parts = [str(path), if_invalid, ".".join(map(str, first["loc"])), first["msg"]]
        raise UsageError(": ".join(filter(None, parts))) from None


def write_all(folder: Path, files: Mapping[str, str]) -> None:
    """Write the files, and replace none until all of them have been written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as staging:
            for name, text in files.items():
                Path(staging, name).write_text(text, encoding="utf-8", newline="\n")
            for name in files:
                Path(staging, name).replace(folder / name)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
