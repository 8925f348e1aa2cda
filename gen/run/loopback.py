"""Runs a command in a network namespace that has only loopback, or moves this process there."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from collections.abc import Sequence
from pathlib import Path

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1
_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000


def isolated(python: Path, command: Sequence[str | Path]) -> list[str | Path]:
    # Others need a user namespace to make one. Root would lose sight of their files in it.
    as_root = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", "--net", *as_root, python, "-m", "gen.run.loopback", *command]


def enter() -> None:
    """Move there for good, or stay if that is not allowed. `isolation` tells which it was.

    A child tries first: a system may grant the namespace, and then not its loopback.
    """
    if not (child := os.fork()):
        try:
            os._exit(not _unshare())
        finally:
            os._exit(1)
    if not os.waitpid(child, 0)[1]:
        _unshare()


def _unshare() -> bool:
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None).unshare(_CLONE_NEWNET | (_CLONE_NEWUSER if user else 0)):
        return False
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items() if user else ():
        Path("/proc/self", name).write_text(text, "ascii")
    _bring_up()
    return True


def _bring_up() -> None:
    with socket.socket() as handle:  # `ip link set lo up`, without needing iproute2
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


if __name__ == "__main__":
    _bring_up()
    os.execv(sys.argv[1], sys.argv[1:])
