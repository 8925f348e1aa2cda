"""Runs child processes so that none of them, or of their children, outlives the command."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gen.run import workspace
from gen.run.errors import RunError

CHECKOUT = Path(__file__).parents[2]
# After SIGINT, pytest stops its servers and removes their files.
GRACE_SECONDS = 10


class Processes:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.folder = workspace.folder()
        self.is_stopping = False

    @contextlib.contextmanager
    def stopped_by_signals(self) -> Iterator[None]:
        """A signal interrupts each thread at its next `pause`, and so never during a clean-up."""

        def stop(*_: object) -> None:
            self.is_stopping = True

        with contextlib.ExitStack() as handlers:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                handlers.callback(signal.signal, number, signal.signal(number, stop))
            yield

    def pause(self, seconds: float = 0.02) -> None:
        if self.is_stopping:
            raise KeyboardInterrupt
        time.sleep(seconds)

    def run(
        self,
        what: str,
        command: Sequence[str | Path],
        log: Path,
        *,
        stdout: Path | None = None,
        variables: Mapping[str, str] | None = None,
        inherit: Sequence[int] = (),
    ) -> int:
        """Run in the workspace, append the output to `log`, and return the exit status."""
        deadline = time.monotonic() + self.timeout
        with self.started(
            command, log, stdout=stdout, variables=variables, inherit=inherit
        ) as child:
            while child.poll() is None:
                if time.monotonic() > deadline:
                    raise RunError(f"{what} did not end within {self.timeout:g} s", log)
                self.pause()
            return child.returncode

    @contextlib.contextmanager
    def started(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        stdout: Path | None = None,
        variables: Mapping[str, str] | None = None,
        inherit: Sequence[int] = (),
    ) -> Iterator[subprocess.Popen[bytes]]:
        self.pause(0)
        with log.open("ab") as errors, (stdout or log).open("ab") as output:
            child = subprocess.Popen(
                command,
                cwd=self.folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                pass_fds=inherit,
                start_new_session=True,
            )
        try:
            yield child
        finally:
            _end_group(child)


def _end_group(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_SECONDS)
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
