"""Sees the calls of one object's method, and leaves its class alone."""

import functools
import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# Plain JSON: "event" is its kind, and "t" its time in nanoseconds. docs/formats.md has the rest.
Event = dict[str, Any]
Sink = Callable[[Event], None]
Clock = Callable[[], int]


def watch(owner: Any, hook: str, before: Any = None, after: Any = None) -> None:
    """`before` gets the hook's arguments, and `after` its result and then those."""
    if not (real := getattr(owner, hook, None)):
        return
    kind = type(owner)
    is_of_class = inspect.ismethod(real) and real.__func__ is getattr(kind, hook, None)

    @functools.wraps(real)
    def watched(*args: Any, **keywords: Any) -> Any:
        if before:
            before(*args, *keywords.values())
        # The class may have been patched since.
        call = getattr(kind, hook).__get__(owner) if is_of_class else real
        result = call(*args, **keywords)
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

    def emit(self, kind: str, **fields: Any) -> None:
        self.sink({"event": kind, "t": self.clock(), **fields})

    def watch(self, owner: Any, hook: str, before: Any = None, after: Any = None) -> None:
        watch(owner, hook, before and self._guarded(before), after and self._guarded(after))

    def _guarded(self, observe: Callable[..., None]) -> Callable[..., None]:
        if not (on_error := self.on_error):
            return observe

        def guarded(*args: Any) -> None:
            try:
                observe(*args)
            except Exception as error:
                on_error(error)

        return guarded
