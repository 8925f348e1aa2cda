"""Finds the shared libraries that a connector needs of the system."""

import ctypes


def has_library(file: str) -> bool:
    try:
        ctypes.CDLL(file)
    except OSError:
        return False
    return True
