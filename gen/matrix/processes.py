"""Runs child processes so that none of them, or of their children, outlives the command."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from gen.matrix.errors import RunError

CHECKOUT = Path(__file__).parents[2]
# After SIGINT, pytest stops its servers and removes their files.
GRACE_SECONDS = 10


class Processes:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.stopping = threading.Event()

    def run(
        self,
        what: str,
        command: Sequence[str | Path],
        log: Path,
        variables: Mapping[str, str] | None = None,
    ) -> int:
        """Run in the checkout, append the output to `log`, and return the exit status."""
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                cwd=CHECKOUT,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            for _ in range(int(self.timeout * 10)):
                if child.poll() is not None:
                    return child.returncode
                self.pause()
            raise RunError(f"{what} did not end within {self.timeout:g} s", log)
        finally:
            _end_group(child)

    def pause(self) -> None:
        """Ctrl-C reaches only the main thread, so the others hear of it here."""
        if self.stopping.wait(0.1):
            raise KeyboardInterrupt


def _end_group(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_SECONDS)
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
