"""Gives the test what the rig's Mooncake network holds back: loops, sockets and writes."""

import contextlib
import functools
import importlib
from typing import Any

from gen.rig.adapters.mooncake import network
from gen.rig.adapters.mooncake.transfer import Transfers
from gen.rig.serve.inside import channel, gates
from gen.rig.vllm.internals import rebind


class _Transfers(Transfers):
    def transfer(self, engine: Any, call: str, *args: Any) -> int:
        if not (status := super().transfer(engine, call, *args)):
            channel.ask("written", *([*map(int, each)] for each in args[-3:]))
        return status


def install(stack: contextlib.ExitStack) -> None:
    module = importlib.import_module(network.PUSH)
    rebind(stack, network.PUSH, "time", channel.clock)  # for the scheduler's half

    @gates.around(module.MooncakeConnectorWorker, "__init__")
    def _(real: Any, *args: Any, **keywords: Any) -> None:
        stand_in = functools.partial(network.install, stack, [module], channel.clock)
        channel.ask("mooncake", stand_in, functools.partial(_Transfers, stack, [module]))
        real(*args, **keywords)
