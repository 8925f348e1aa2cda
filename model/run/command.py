"""What the commands share: one message for bad input, and a prompt Ctrl-C."""

import argparse
import atexit
import gc
import io
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import NoReturn, TypeVar

from model.lang.errors import UsageError

T = TypeVar("T")
typed_as: str | None = None  # `kvspec COMMAND`, if that is how it was started


def parser(
    module: str, description: str | None, epilog: str | None = None
) -> argparse.ArgumentParser:
    """One that calls the command what the user has typed."""
    name = typed_as or f"python -m {module}"
    return argparse.ArgumentParser(name, description=description, epilog=epilog)


def run(main: Callable[[], int], *bad_input: type[Exception]) -> NoReturn:
    """Run a command's `main`, and exit with its status or with that of its error.

    Errors of the types in `bad_input` are reported as a UsageError is.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A spec's words may be in any script.
    gc.set_threshold(100_000)  # At the default of 700, collecting takes a quarter of the time.
    atexit.register(gc.freeze)  # Else the exit goes over every object, several times.
    bad_input = (UsageError, *bad_input)
    try:
        status = main()
        sys.stdout.flush()
        sys.exit(status)
    except BrokenPipeError:
        os._exit(141)  # As under `| head`. A normal exit would flush, and fail again.
    except bad_input as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr, flush=True)
        os._exit(130)  # Native code may still be running, and must not be waited for.
    except SystemExit:
        raise
    except BaseException:
        traceback.print_exc()
        sys.exit(os.EX_SOFTWARE)  # Not 1, which is a verdict.


class Once(argparse.Action):
    """Refuses a second value, where argparse would drop the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if (first := getattr(namespace, self.dest)) not in (None, values):
            raise argparse.ArgumentError(self, f"it takes one value, not both {first} and {values}")
        setattr(namespace, self.dest, values)


def count(text: str) -> int:
    """An argparse type for a whole number from 1 up, such as 4 or 1_000_000."""
    if not re.fullmatch(r"[0-9][0-9_,]*", text) or not (number := int(re.sub("[_,]", "", text))):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return number


def interruptibly(work: Callable[[], T]) -> T:
    """Run native code on a thread of its own, so that Ctrl-C is noticed at once."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future.result()
