"""Mooncake's engine listens on every interface, whatever it is told, so there must be only one."""

import socket

from gen.rig.errors import RigError


def require_only_loopback() -> None:
    if others := [name for _, name in socket.if_nameindex() if name != "lo"]:
        raise RigError(
            f"Mooncake would listen on {', '.join(others)}: it runs only in a network namespace"
            " with nothing but loopback, which `python -m gen.matrix` sets up"
        )
