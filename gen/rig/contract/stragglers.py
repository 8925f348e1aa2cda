"""Lets the process end, though a thread of the connector never does."""

import atexit
import os
import sys
import threading


def give_up_at_exit(seconds: float, status: int) -> None:
    def give_up() -> None:
        if has_joined.is_set():
            return
        others = set(threading.enumerate()) - {threading.main_thread()}
        names = ", ".join(sorted(each.name for each in others if not each.daemon))
        sys.stdout.flush()
        print(f"kvspec: these threads outlive shutdown(): {names}", file=sys.stderr, flush=True)
        os._exit(status or 1)

    def start_timer() -> None:
        timer = threading.Timer(seconds, give_up)
        timer.daemon = True
        timer.start()

    has_joined = threading.Event()
    # Python joins its threads after the first of these hooks, and before the second.
    threading._register_atexit(start_timer)  # type: ignore[attr-defined]
    atexit.register(has_joined.set)
