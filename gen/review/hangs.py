"""Ends a tree's work that does not return, and tells every process of the run why."""

import contextlib
import os
import re
import tempfile
import weakref
from collections.abc import Iterator

from gen.rig.contract.watchdog import Hang, Watchdog

# What faulthandler writes has the main thread last, and each thread's innermost frame first.
_DUMPED = re.compile(r'most recent call first\):\n  File ".*?([^/]*)", line (\d+) in (.*)')


class Hangs:
    """Forks share its file, since one that is ended in native code can report in no other way."""

    def __init__(self, what: str, timeout: float) -> None:
        self._what, self._timeout = what, timeout
        self._file = tempfile.TemporaryFile("ab+", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        watchdog = Watchdog(self._timeout, self._file.fileno())
        try:
            with watchdog.watching(may_exit=True), watchdog.timing(self._what):
                yield
        except Hang as hang:
            self._file.write(f"\nkvspec: {hang}\n".encode())

    @property
    def first(self) -> str | None:
        """The first hang in any process, on one line."""
        text = os.pread(self._file.fileno(), 2**20, 0).decode(errors="replace")
        if said := text.partition("\nkvspec: ")[2]:
            return ", ".join(said.splitlines()[:2])
        if not (threads := _DUMPED.findall(text)):
            return None
        file, line, function = threads[-1]
        where = f"{function} ({file}:{line})"
        return f"timeout: {self._what} has not returned after {self._timeout:g} s, in {where}"
