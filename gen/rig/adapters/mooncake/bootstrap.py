"""P's real bootstrap server, on loopback, and the real HTTP calls to it."""

import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Any

from gen.rig import environment
from gen.rig.adapters.mooncake.loops import Loops
from gen.rig.faults import Faults
from gen.rig.monitors.crashes import injected
from gen.rig.vllm.internals import rebind

# A server says goodbye after its test has ended, when pytest has closed the stream that it logs to.
logging.getLogger("uvicorn.error").addFilter(lambda record: record.levelno >= logging.WARNING)


class _Http:
    """Stands in for the connector's `httpx`, and tracks the calls that are under way."""

    def __init__(self, real: Any, loops: Loops, faults: Faults) -> None:
        self._real, self._loops, self._faults = real, loops, faults

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    @contextlib.asynccontextmanager
    async def AsyncClient(self, **keywords: Any) -> AsyncIterator[Any]:
        self._loops.begin("a bootstrap call")
        try:
            # No proxy may take it off loopback, and plain HTTP need not load the certificates.
            async with self._real.AsyncClient(
                trust_env=False, verify=False, event_hooks={"request": [self._strike]}, **keywords
            ) as client:
                yield client
        finally:
            self._loops.end("a bootstrap call")

    async def _strike(self, request: Any) -> None:
        if request.method == "GET" and self._faults.strike("bootstrap_query", needs_peer=True):
            raise injected(self._real.ConnectError("All connection attempts failed"))


def install(stack: contextlib.ExitStack, module: Any, loops: Loops, faults: Faults) -> None:
    real = module.MooncakeBootstrapServer

    def build(server: Any, host: str, port: int) -> None:
        real.__init__(server, environment.LOOPBACK, port)

    def shutdown(server: Any) -> None:
        """uvicorn takes 0.2 s to notice, which a test need not wait for."""
        if server.server:
            server.server.should_exit = True

    ours = type(real.__name__, (real,), {"__init__": build, "shutdown": shutdown})
    rebind(stack, module.__name__, real.__name__, ours)
    rebind(stack, module.__name__, "httpx", _Http(module.httpx, loops, faults))
