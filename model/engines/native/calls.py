"""Calls a function of `kernels/` through its machine code, so that a warm run needs no numba.

Such a kernel allocates nothing, and returns an integer. Its arguments are integers, arrays and
named tuples of those, and it gets them as one row of words: see `kernels/entry.py`.
"""

import array
import ctypes
import functools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from model.engines.native import machine
from model.run import caches

A = TypeVar("A")
B = TypeVar("B")
ENTRY = "kernel_entry"
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)

_loading = threading.Lock()
_loaded: dict[tuple[object, ...], tuple[Callable[[int], int], Any]] = {}  # each with its engine


def call(name: str, *arguments: Any) -> int:
    """Call the kernel `MODULE.FUNCTION`. Other threads run meanwhile."""
    words = array.array("q")
    key = name, _flatten(arguments, words)
    with _loading:
        if key not in _loaded:
            inputs = f"{machine.describe()} {_sources()} {key}"
            code = caches.cached(inputs, lambda: _compile(name, arguments), "kernels")
            engine = machine.load(code)
            _loaded[key] = _SIGNATURE(engine.get_function_address(ENTRY)), engine
    return _loaded[key][0](words.buffer_info()[0])


def each_at_once(work: Callable[[A], B], parts: Iterable[A], threads: int) -> list[B]:
    """For work that is mostly in kernels. The results are in the order of the parts."""
    if threads == 1:
        return list(map(work, parts))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, parts))


@functools.cache
def _sources() -> str:
    """A digest of this package. Its kernels use nothing of ours from outside it."""
    return caches.digest_of(Path(__file__).parent.rglob("*.py"))


def _flatten(value: Any, words: "array.array[int]") -> object:
    """Returns its type, in full."""
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        words.extend((value.ctypes.data, *value.shape))
        return value.dtype, value.ndim, value.shape[1:] == (1,)
    if isinstance(value, tuple):
        return type(value), *(_flatten(each, words) for each in value)
    words.append(value)
    return int


def _compile(name: str, arguments: tuple[Any, ...]) -> bytes:
    from model.engines.native.kernels import entry

    return machine.emit(entry.assembly(name, arguments, ENTRY), 2)
