"""Puts an error on one line, with what caused it and the connector's own line. Needs no vLLM."""

import contextlib
import gc
import linecache
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType

BASE_MODULE = "vllm.distributed.kv_transfer.kv_connector.v1.base"
Frames = Iterable[tuple[FrameType, int]]  # each with its line, the outermost first
_walking = threading.RLock()


def describe(error: BaseException) -> str:
    return _with_place(error) + behind(error)


def behind(error: BaseException) -> str:
    """The errors that led to this one, to be appended to it."""
    return "".join(f"; caused by {_with_place(each)}" for each in _chain(error, {id(error)}))


def own_line(error: BaseException) -> str | None:
    return own_line_of(frames_of(error))


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    return list(traceback.walk_tb(error.__traceback__))


def own_line_of(frames: Frames) -> str | None:
    own = own_frames(frames)
    return place(*own[-1]) if own else None


def own_frames(frames: Frames) -> list[tuple[FrameType, int]]:
    """Those that are in the package of a connector."""
    packages = tuple({f"{each.__module__.rsplit('.', 1)[0]}." for each in connectors()})
    return [
        (frame, line)
        for frame, line in frames
        if (module := frame.f_globals.get("__name__")) != BASE_MODULE
        and f"{module}.".startswith(packages)
    ]


def where_threads_are() -> list[str]:
    """For each other thread that is in a connector's code, its name and line."""
    others = set(threading.enumerate()) - {threading.current_thread()}
    with current_frames() as frames:
        lines = {each.name: own_line_of(stack(frames.get(each.ident or 0))) for each in others}
    return [f"the thread {name} is in {line}" for name, line in sorted(lines.items()) if line]


@contextlib.contextmanager
def current_frames() -> Iterator[dict[int, FrameType]]:
    """Each thread's innermost frame. Walk them only in here.

    Python 3.11 may collect garbage as it makes a frame object, and so let that frame's thread
    return from it. The object is then made of freed memory.
    """
    with _walking:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield sys._current_frames()
        finally:
            if was_enabled:
                gc.enable()


def stack(innermost: FrameType | None) -> list[tuple[FrameType, int]]:
    return list(traceback.walk_stack(innermost))[::-1] if innermost else []


def place(frame: FrameType, line: int) -> str:
    code = frame.f_code
    source = linecache.getline(code.co_filename, line).strip()
    return f"{code.co_name} ({Path(code.co_filename).name}:{line}): {source}".removesuffix(": ")


def connectors() -> Iterator[type]:
    return subclasses(getattr(sys.modules.get(BASE_MODULE), "KVConnectorBase_V1", None))


def subclasses(base: type | None) -> Iterator[type]:
    classes: list[type] = base.__subclasses__() if base else []
    while classes:
        yield (each := classes.pop())
        classes += each.__subclasses__()


def _with_place(error: BaseException) -> str:
    frames = frames_of(error)
    is_in_a_file = frames and not frames[-1][0].f_code.co_filename.startswith("<")
    where = own_line_of(frames) or (place(*frames[-1]) if is_in_a_file else None)
    words = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    return f"{words}, in {where}" if where else words


def _chain(error: BaseException, seen: set[int]) -> Iterator[BaseException]:
    """One that `from None` hides is given too, since it is often the only useful one."""
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for each in (*members, error.__cause__ or error.__context__):
        if each is not None and id(each) not in seen:
            seen.add(id(each))
            yield each
            yield from _chain(each, seen)
