"""Lets the process end, though a thread of the connector never does."""

import atexit
import os
import sys
import threading


def give_up_at_exit(seconds: float, status: int) -> None:
    def give_up() -> None:
        is_exiting.wait()
        if has_joined.wait(seconds):
            return
        others = set(threading.enumerate()) - {threading.main_thread()}
        names = ", ".join(sorted(each.name for each in others if not each.daemon))
        sys.stdout.flush()
        print(f"kvspec: these threads outlive shutdown(): {names}", file=sys.stderr, flush=True)
        os._exit(status or 1)

    is_exiting, has_joined = threading.Event(), threading.Event()
    # Started now, because Python 3.12 starts no thread once it is exiting.
    threading.Thread(target=give_up, daemon=True).start()
    # Python joins its threads after the first of these hooks, and before the second.
    threading._register_atexit(is_exiting.set)  # type: ignore[attr-defined]
    atexit.register(has_joined.set)
