"""Runs a command in a network namespace that has only loopback."""

import fcntl
import os
import socket
import struct
import sys
from collections.abc import Sequence
from pathlib import Path

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def isolated(python: Path, command: Sequence[str | Path]) -> list[str | Path]:
    # Others need a user namespace to make one. Root would lose sight of their files in it.
    as_root = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", "--net", *as_root, python, "-m", "gen.run.loopback", *command]


if __name__ == "__main__":
    with socket.socket() as handle:  # `ip link set lo up`, without needing iproute2
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    os.execv(sys.argv[1], sys.argv[1:])
