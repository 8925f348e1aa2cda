"""Lets the process end, though a thread or a finalizer of the connector never does."""

import atexit
import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Sequence

from gen.rig import causes

_UNLOADING_SECONDS = 10  # Python takes some to unload torch and vLLM.


def give_up_at_exit(seconds: float, status: int, hangs: Sequence[str] = ()) -> None:
    """`hangs` are those of finalizers, which may yet come after the verdict."""

    def give_up() -> None:
        is_exiting.wait()
        if has_joined.wait(seconds):
            return
        others = set(threading.enumerate()) - {threading.main_thread()}
        names = ", ".join(sorted(each.name for each in others if not each.daemon))
        message = "; ".join([names, *causes.where_threads_are()])
        sys.stdout.flush()
        print(f"kvspec: these threads outlive shutdown(): {message}", file=sys.stderr, flush=True)
        os._exit(1 if status in (0, 3) else status)

    def begin_exit() -> None:
        """Once Python is unloading no thread runs, and at the very end faulthandler does not."""
        sys.stdout.flush()
        if hangs and not status:
            print(f"kvspec: {hangs[0]}", file=sys.stderr, flush=True)
            os._exit(1)
        limit = seconds + _UNLOADING_SECONDS
        faulthandler.dump_traceback_later(limit, exit=True, file=2)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(int(limit) + 2)
        is_exiting.set()

    is_exiting, has_joined = threading.Event(), threading.Event()
    # Started now, because Python 3.12 starts no thread once it is exiting.
    threading.Thread(target=give_up, daemon=True).start()
    # Python joins its threads after the first of these hooks, and before the second.
    threading._register_atexit(begin_exit)  # type: ignore[attr-defined]
    atexit.register(has_joined.set)
