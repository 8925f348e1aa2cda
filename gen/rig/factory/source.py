"""Reads vLLM's source without importing it: the installed one's, unless a review names a tree."""

import contextlib
import functools
import importlib.util
from collections.abc import Iterator
from pathlib import Path

_trees: list[Path] = []
asked: set[tuple[str, str]] = set()  # of `vllm_has`. A review's runs depend on the answers.


@contextlib.contextmanager
def reading(vllm: Path) -> Iterator[None]:
    """`vllm` is the package's folder."""
    _trees.append(vllm)
    text_of.cache_clear()
    try:
        yield
    finally:
        _trees.pop()
        text_of.cache_clear()


@functools.cache
def text_of(path: str) -> bytes | None:
    """None if vLLM has no such file, or is not installed."""
    installed = importlib.util.find_spec("vllm")
    folders = [Path(installed.origin).parent] if installed and installed.origin else []
    files = [each / path for each in (folders + _trees)[-1:]]
    return files[0].read_bytes() if files and files[0].is_file() else None


def vllm_has(path: str, text: str = "") -> bool:
    """Whether vLLM has this file, with this text in it."""
    asked.add((path, text))
    found = text_of(path)
    return found is not None and text.encode() in found
