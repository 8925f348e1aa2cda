"""The real ZeroMQ sockets over which NIXL's peers shake hands, with faults."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from zmq.constants import RCVTIMEO, ROUTER
from zmq.error import Again

from gen.rig.faults import Faults
from gen.rig.monitors.crashes import injected

# A listener sees that it is to stop only when a receive times out, by default after a second.
_LISTENER_MILLISECONDS = 5


class _Socket:
    def __init__(self, real: Any, faults: Faults) -> None:
        self._real, self._faults, self._listens = real, faults, real.type == ROUTER

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def setsockopt(self, option: int, value: Any) -> None:
        is_poll = self._listens and option == RCVTIMEO
        self._real.setsockopt(option, _LISTENER_MILLISECONDS if is_poll else value)

    def recv_multipart(self) -> Any:
        if not self._listens and self._faults.strike("recv_multipart", needs_peer=True):
            raise injected(Again())
        return self._real.recv_multipart()


def around(zmq_ctx: Callable[..., Any], faults: Faults) -> Callable[..., Any]:
    """What takes the place of the connector's `zmq_ctx`."""

    @contextlib.contextmanager
    def opened(*args: Any) -> Iterator[_Socket]:
        with zmq_ctx(*args) as real:
            yield _Socket(real, faults)

    return opened
