"""Runs a module as a program that ends with its parent, even one that is killed."""

import os
import runpy
import sys
import threading


def _exit_with_parent() -> None:
    os.read(0, 1)  # The parent holds the pipe's other end, and writes nothing.
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
