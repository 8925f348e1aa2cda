"""A hash table over the rows of an array, and the machine's operations that the kernels need.

An entry holds 32 bits of a row's hash above its number plus one; those bits choose the slot and
spare most comparisons, and whole rows decide. One thread may add rows while others look them up.
"""

from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba import njit, types
from numba.extending import intrinsic

_HALF, _LOW = np.uint64(32), np.uint64(2**32 - 1)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_WORD = llvm.IntType(64)

# These allocate nothing, so they do without counting references, and they raise nothing.
OPTIONS = {"_nrt": False, "error_model": "numpy"}
apart = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)
inlined = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)


@intrinsic
def call(_: Any, function_address: Any, pointers: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = llvm.FunctionType(_WORD, [_WORD] * len(pointers)).as_pointer()
        arguments = [builder.extract_value(values[1], i) for i in range(len(pointers))]
        return builder.call(builder.inttoptr(values[0], function), arguments)

    return types.int64(function_address, pointers), emit


@intrinsic
def prefetch(_: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, flag = llvm.IntType(8).as_pointer(), llvm.IntType(32)
        kind = llvm.FunctionType(llvm.VoidType(), [pointer, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(hint, [builder.inttoptr(values[0], pointer), flag(0), flag(3), flag(1)])
        return context.get_dummy_value()

    return types.void(place), emit


@intrinsic
def _acquire(_: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(values[0], _WORD.as_pointer()), "acquire", 8)

    return types.uint64(place), emit


@intrinsic
def _release(_: Any, place: Any, entry: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store_atomic(
            values[1], builder.inttoptr(values[0], _WORD.as_pointer()), "release", 8
        )
        return context.get_dummy_value()

    return types.void(place, entry), emit


@inlined
def address(array: Any, row: int) -> Any:
    return np.int64(array.ctypes.data) + row * array.strides[0]


@inlined
def hash_of(rows: Any, row: Any, words: int) -> Any:
    mixed = np.uint64(0)
    for word in range(words):
        mixed = (mixed ^ rows[row, word]) * _GOLDEN
        mixed ^= mixed >> _HALF
    return (mixed * _GOLDEN) >> _HALF


@inlined
def are_equal(these: Any, this: int, those: Any, that: int) -> Any:
    for word in range(these.shape[1]):  # noqa: SIM110
        if these[this, word] != those[that, word]:
            return False
    return True


@inlined
def home(table: Any, tag: Any) -> Any:
    return np.int64((tag * np.uint64(len(table))) >> _HALF)


@inlined
def prefetch_slots(table: Any, tag: Any) -> None:
    """Prefetch a tag's slot and the next cache line, which a probe often runs into."""
    first = address(table, home(table, tag))
    prefetch(first)
    prefetch(first + 56)


@inlined
def guess(table: Any, tag: Any) -> Any:
    """The likeliest number of a row with this tag, for a prefetch."""
    entry = _acquire(address(table, home(table, tag)))
    return np.int64(entry & _LOW) - 1 if entry >> _HALF == tag else 0


@inlined
def probe(table: Any, known: Any, rows: Any, row: int, tag: Any) -> Any:
    """This row's number among the known ones or, as ~slot, the empty slot where it belongs."""
    slot = home(table, tag)
    while True:
        entry = _acquire(address(table, slot))
        if not entry:
            return ~slot
        number = np.int64(entry & _LOW) - 1
        if entry >> _HALF == tag and are_equal(known, number, rows, row):
            return number
        slot = (slot + 1) & (len(table) - 1)


@inlined
def enter(table: Any, slot: int, tag: Any, number: int) -> None:
    """Add a row to the table. It must be written by now: another thread may read it at once."""
    _release(address(table, slot), tag << _HALF | np.uint64(number + 1))


@apart
def index(table: Any, rows: Any, count: int) -> int:
    """Enter distinct rows into an empty table."""
    for number in range(count):
        tag = hash_of(rows, number, rows.shape[1])
        enter(table, ~probe(table, rows, rows, number, tag), tag, number)
    return 0


@apart
def rehash(old: Any, table: Any, start: int, stop: int) -> int:
    """Move the entries between two empty slots. `stop` may have gone round the end.

    No probe passes an empty slot, in either table, so threads can each take such a part.
    """
    for place in range(start, stop):
        entry = old[place & (len(old) - 1)]
        if entry:
            slot = home(table, entry >> _HALF)
            while table[slot]:
                slot = (slot + 1) & (len(table) - 1)
            table[slot] = entry
    return 0
