"""Mooncake's engine listens on every interface, whatever it is told, so there must be only one."""

import psutil

from gen.rig.errors import RigError


def require_only_loopback() -> None:
    # Tunnel modules put an interface in every namespace, which is down and has no address.
    addressed = {
        name
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family != psutil.AF_LINK
    }
    up = {name for name, stats in psutil.net_if_stats().items() if "up" in stats.flags.split(",")}
    if others := sorted((addressed | up) - {"lo"}):
        raise RigError(
            f"Mooncake would listen on {', '.join(others)}: it runs only in a network namespace"
            " with nothing but loopback, which `python -m gen.matrix` sets up"
        )
