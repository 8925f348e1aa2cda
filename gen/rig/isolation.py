"""Mooncake's engine listens on every interface, whatever it is told, so there must be only one."""

import psutil

from gen.rig.errors import RigError


def other_interfaces() -> list[str]:
    # Tunnel modules put an interface in every namespace, which is down and has no address.
    addressed = {
        name
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family != psutil.AF_LINK
    }
    up = {name for name, stats in psutil.net_if_stats().items() if "up" in stats.flags.split(",")}
    return sorted((addressed | up) - {"lo"})


def require_only_loopback() -> None:
    if others := other_interfaces():
        raise RigError(
            f"Mooncake would listen on {', '.join(others)}: it runs only in a network namespace"
            " with nothing but loopback, which pytest enters by itself if the system lets it"
        )
