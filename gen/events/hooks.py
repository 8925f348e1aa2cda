"""Sees the calls of one object's method, and leaves its class alone."""

import functools
import inspect
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Plain JSON: "event" is its kind, and "t" its time in nanoseconds. docs/formats.md has the rest.
Event = dict[str, Any]
Sink = Callable[[Event], None]
Clock = Callable[[], int]


def watch(
    owner: Any,
    hook: str,
    before: Any = None,
    after: Any = None,
    *,
    raised: Any = None,
    by_name: bool = False,
) -> None:
    """`before` gets the hook's arguments, `after` its result and then those, `raised` its error.

    Keywords come as more arguments, unless `before` takes them `by_name`.
    """
    if not (real := getattr(owner, hook, None)):
        return
    kind = type(owner)
    is_of_class = inspect.ismethod(real) and real.__func__ is getattr(kind, hook, None)

    @functools.wraps(real)
    def watched(*args: Any, **keywords: Any) -> Any:
        if by_name:
            before(*args, **keywords)
        elif before:
            before(*args, *keywords.values())
        call = getattr(kind, hook) if is_of_class else real  # The class may have been patched.
        if is_of_class and hasattr(call, "__get__"):
            call = call.__get__(owner)
        try:
            result = call(*args, **keywords)
        except Exception as error:
            if raised:
                raised(error)
            raise
        if after:
            after(result, *args, *keywords.values())
        return result

    setattr(owner, hook, watched)


@dataclass(frozen=True)
class Tap:
    """Where events go. With `on_error`, no error in making one reaches the watched code."""

    sink: Sink
    clock: Clock = time.monotonic_ns
    on_error: Callable[[Exception], None] | None = None
    keeps_repeats: bool = True  # A waiting request may get the same answer in every step.

    def emit(self, kind: str, /, **fields: Any) -> None:
        self.sink({"event": kind, "t": self.clock(), **fields})

    def watch(self, owner: Any, hook: str, by_name: bool = False, **observers: Any) -> None:
        guarded = {when: self.guarded(each) for when, each in observers.items()}
        watch(owner, hook, by_name=by_name, **guarded)

    def watch_for_crashes(self, owner: Any, hooks: tuple[str, ...], **fields: Any) -> None:
        """An error's text may quote a prompt, so only its type and place are kept."""

        def crashed(error: Exception) -> None:
            frames = list(traceback.walk_tb(error.__traceback__))
            frame, line = frames[-1]
            place = f"{frame.f_code.co_name} ({Path(frame.f_code.co_filename).name}:{line})"
            self.emit("crash", **fields, error=type(error).__name__, place=place)

        for hook in hooks:
            self.watch(owner, hook, raised=crashed)

    def guarded(self, observe: Callable[..., None]) -> Callable[..., None]:
        if not (on_error := self.on_error):
            return observe

        def guarded(*args: Any, **keywords: Any) -> None:
            try:
                observe(*args, **keywords)
            except Exception as error:
                on_error(error)

        return guarded
