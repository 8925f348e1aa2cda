"""Does some work in a fork, which can be ended at any moment, with the servers that it started."""

import contextlib
import ctypes
import faulthandler
import multiprocessing
import os
import signal
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Send = Callable[[Any], None]

_PR_SET_PDEATHSIG = 1
_DUMP = signal.SIGUSR1
_GRACE_SECONDS = 2  # in which a cluster removes its shared memory
_LAST_BYTES = 2000


class Worker(contextlib.ExitStack):
    """Leaving the context ends it. Make it before this process has any thread."""

    def __init__(self, work: Callable[[Send], None]) -> None:
        super().__init__()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="kv")))
        self._reader, writer = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.get_context("fork").Process(
            target=self._do, args=(work, writer)
        )
        self._process.start()
        writer.close()
        self.callback(self._end)

    def receive(self, seconds: float) -> Any:
        """Its next message. Raises TimeoutError if it sends none, and EOFError if it has died."""
        if not self._reader.poll(seconds):
            raise TimeoutError
        return self._reader.recv()

    def stack(self) -> list[str]:
        """Where it hangs or died, innermost frame first, even if that is in native code."""
        if self._process.is_alive() and self._process.pid:
            os.kill(self._process.pid, _DUMP)
            self._process.join(_GRACE_SECONDS)
        lines = (self._folder / "stack").read_text(errors="replace").splitlines()
        return [each.strip() for each in lines if each.startswith("  File ")]

    def last_words(self) -> str:
        """How it died, and the end of what it printed."""
        self._process.join(_GRACE_SECONDS)
        code = self._process.exitcode or 0
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        printed = (self._folder / "output").read_bytes()[-_LAST_BYTES:].decode(errors="replace")
        return "\n".join([str(how), *printed.splitlines()])

    def _do(self, work: Callable[[Send], None], writer: Connection) -> None:
        os.setsid()  # Else Ctrl-C would end a server first, and the run would fail for that.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._reader.close()
        tempfile.tempdir = str(self._folder)
        stack, output = (
            os.open(self._folder / name, os.O_WRONLY | os.O_CREAT) for name in ("stack", "output")
        )
        for stream in (1, 2):
            os.dup2(output, stream)
        faulthandler.disable()  # Else enabling it would leave a handler that a library has set.
        faulthandler.enable(stack, all_threads=False)
        signal.signal(_DUMP, signal.SIG_DFL)  # It then dies once it has written its stack.
        faulthandler.register(_DUMP, stack, all_threads=False, chain=True)
        try:
            work(writer.send)
        except BaseException:
            os.write(output, traceback.format_exc().encode())
            os._exit(os.EX_SOFTWARE)
        os._exit(0)  # without waiting for a connector's threads

    def _end(self) -> None:
        assert self._process.pid
        try:
            if self._process.is_alive():
                os.kill(self._process.pid, signal.SIGINT)
                self._process.join(_GRACE_SECONDS)
        finally:
            self._process.kill()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.join()
            self._reader.close()
