"""The progress bar, Ctrl-C, and a closed pipe."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import termios

import pytest

from tests.model.examples import COUNTER, ROOT

DEADLINE = 120  # seconds; only a hang gets near it

# Far too many states to explore, and z3 has to show that 2**59 - 55 is prime.
FACTORS = """
class State(Record):
    factors: Annotated[list[Annotated[int, Range(0, 2**30)]], Size(2)]

@initial
def start(s):
    print("solving", flush=True)

@action(i=range(2), bit=range(2))
def grow(s, i, bit):
    s.factors[i] = (2 * s.factors[i] + bit) % 2**30

@invariant
def Prime(s):
    return s.factors[0] * s.factors[1] != 2**59 - 55
"""


@pytest.fixture
def terminal():
    screen, device = os.openpty()
    termios.tcsetwinsize(device, (24, 80))
    yield screen, device
    os.close(screen)
    os.close(device)


def read_until(screen, text):
    shown = b""
    while text not in shown:
        assert select.select([screen], [], [], DEADLINE)[0], shown
        shown += os.read(screen, 4096)
    return shown


def heed_ctrl_c():
    """A shell starts its background jobs with Ctrl-C ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextlib.contextmanager
def started(*arguments, **streams):
    with subprocess.Popen(
        [sys.executable, "-m", "model.check", *arguments],
        cwd=ROOT,
        preexec_fn=heed_ctrl_c,
        **streams,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_terminal_shows_progress(check, write_spec, terminal):
    screen, device = terminal
    with open(device, "w", closefd=False) as stream, contextlib.redirect_stderr(stream):
        check(write_spec(COUNTER))
        print("end", file=stream)
    assert b" states/s" in read_until(screen, b"end")


def test_a_pipe_shows_none(check, write_spec):
    ran = check(write_spec(COUNTER))
    assert (ran.status, ran.err) == (0, "") and "states/s" not in ran.out


@pytest.mark.parametrize(
    ("engine", "sign"), [("explore", b"%|"), ("bmc", b"solving"), ("induct", b"1 of at most 120 s")]
)
def test_ctrl_c_ends_the_run_cleanly(write_spec, terminal, tmp_path, engine, sign):
    screen, device = terminal
    options = ["--engine", engine, "--depth=80", "--out", tmp_path / "out"]
    with started(write_spec(FACTORS), *options, stdout=device, stderr=device) as process:
        read_until(screen, sign)
        process.send_signal(signal.SIGINT)
        assert process.wait(DEADLINE) == 130
    os.write(device, b"end")
    shown = read_until(screen, b"end")
    assert b"interrupted" in shown and b"Traceback" not in shown
    assert not (tmp_path / "out").exists()


def test_a_reader_that_has_gone_is_no_error(write_spec):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started(write_spec(COUNTER), **pipes) as process:
        process.stdout.close()
        assert (process.wait(DEADLINE), process.stderr.read()) == (141, b"")
