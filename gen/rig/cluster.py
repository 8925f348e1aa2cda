"""What a test drives: some engines, their router, a connector's transport and one clock."""

import contextlib
import inspect
import itertools
from collections import Counter
from dataclasses import replace
from typing import Any

from gen.rig.clock import Clock
from gen.rig.deployment import Deployment
from gen.rig.engine import Engine
from gen.rig.errors import RigError, WindowMissed
from gen.rig.faults import Faults
from gen.rig.journal import Journal, View, is_the_rigs_own, step
from gen.rig.monitors.salts import SaltMonitor
from gen.rig.other_clients import OtherClients
from gen.rig.router import Router
from gen.rig.setup import Routing
from gen.rig.transport import Transport
from gen.rig.vllm import stand_ins
from gen.rig.vllm.engine_core import EngineSettings

# The world has missed a request's deadline once it has held it up for half a lease in all.
PATIENCE_SIXTHS = 3


class Cluster(contextlib.ExitStack):
    """`arguments` go to the transport's constructor. Leaving the context shuts everything down."""

    name = "cluster"
    # `start` makes the router, and either one engine or the other two.
    router: Router
    engine: Engine
    prefill: Engine
    decode: Engine

    def __init__(self, transport: type[Transport], *arguments: Any) -> None:
        super().__init__()
        self.journal, self.clock = Journal(), Clock()
        self.engines: list[Engine] = []
        self.connector_class: type | None = None  # in place of vLLM's, if set before `start`
        # Likewise. Without one, the engines and requests are those that the model describes.
        self.deployment: Deployment | None = None
        # Whether to leave out the follow-ups that another test sends under the same deployment.
        self.skips_follow_ups = False
        self.stalled_sixths: Counter[str] = Counter()  # for which each request has been delayed
        self._serial = itertools.count(1)
        self.faults, self._salts = Faults(self), SaltMonitor(self.journal)
        self.transport = transport(self, *arguments)
        self.settler = transport.settler(self)

    def __getattr__(self, name: str) -> Any:
        """The transport's own steps and parts, such as `warm_up` and `network`."""
        if "transport" not in vars(self):
            raise AttributeError(name)
        return getattr(self.transport, name)

    @step
    def start(self, /, **settings: Any) -> None:
        """Build the engines. The settings are the keywords of the transport's `deploy`."""
        try:
            inspect.signature(self.transport.deploy).bind(**settings)
        except TypeError as error:
            raise RigError(f"cluster.start {error}") from None
        self._stand_in()
        setup = self.transport.deploy(**settings)
        self.setup = setup = setup.under(self.deployment) if self.deployment else setup
        for engine in self._add_engines(setup.engines):
            assert engine.name in self.transport.engine_names
            setattr(self, engine.name, engine)
        first, last = self.engines[0], self.engines[-1]
        self.router = Router(first, last, setup.shape, self.setup.routing)  # as an adapter left it
        self.router.before_abort = self.transport.before_abort
        self.other_clients = OtherClients(self)
        self.other_clients.cache_shared_prefix()

    @step
    def wait(self, *, lease_sixths: int) -> None:
        """Let time pass. A busy loop keeps turning, unless it is in a forward pass."""
        if lease_sixths < 0:
            raise RigError(f"time cannot go back: lease_sixths is {lease_sixths}")
        for _ in range(lease_sixths):
            for engine in self.engines:
                engine.keep_turning()
            self.stalled_sixths.update(self._delayed())
            if late := [name for name, n in self.stalled_sixths.items() if n >= PATIENCE_SIXTHS]:
                self.journal.record_fault(late)
            self.tick()

    @step
    def settle(self) -> None:
        """Let everything end, first with the clock stopped, and raise for what was broken."""
        __tracebackhide__ = True
        if not self.engines:
            raise RigError("the test never called cluster.start()")
        self.settler.judge()
        self.faults.judge_recovery()
        self.journal.raise_violations()

    def assert_window(self, name: str) -> None:
        """Show that the events have come in the order that the test is about."""
        __tracebackhide__ = True
        windows = self.transport.windows
        if name not in windows:
            raise RigError(f"the rig has no window {name!r}; it has: {', '.join(windows)}")
        if not windows[name](self):
            raise WindowMissed(f"{name} was not reached by: {'; '.join(self.journal.steps)}")

    @property
    def under_way(self) -> set[str]:
        """The names of the requests that the router or an engine has."""
        on_engines = {e.names[each] for e in self.engines for each in e.live | e.known}
        return on_engines | set(self.router.owed)

    @property
    def awaiting_a_peer(self) -> set[str]:
        """Those whose KV an engine waits for, or whose blocks it keeps for a transfer."""
        return {name for e in self.engines for name in e.with_status("loading", "finished")}

    @property
    def behind_a_fault(self) -> set[str]:
        return self._behind(self.journal.excused)

    def view(self) -> View:
        """What can be seen from outside, without the entries whose value is falsy."""
        views = [engine.view() for engine in self._shown()] + [self.transport.view()]
        return {key: value for view in views for key, value in view.items() if value}

    def owners(self) -> View:
        """Who has each block of the engines in the view. Lockstep compares this as well."""
        return {f"{each.name}.owners": each.pool.owners(each.names) for each in self._shown()}

    def add_engine(self, name: str, settings: EngineSettings) -> Engine:
        settings = self.transport.configure(name, stand_ins.with_free_ports(self, settings))
        config = stand_ins.for_this_device(self, settings.kv_transfer_config)
        if connector := self.connector_class:
            config["kv_connector"] = connector.__name__
            config["kv_connector_module_path"] = connector.__module__
        engine = Engine(name, settings.with_config(**config), self.clock, self.journal)
        self._salts.watch(engine)
        return self._attach(engine)

    def tick(self) -> None:
        """Move the clock by a sixth of a lease."""
        self.transport.move_clock(self.transport.lease_seconds / 6)

    def run_to_rest(self) -> None:
        """Let go of all that is held back, and step until nothing changes. No time passes."""
        self.settler.run_to_rest()

    def submit_another_request(self) -> None:
        """Submit a request that will go the whole way, under a name that no test uses."""
        name = self._extra_name()
        if not self.engines[0].is_killed or len(self.engines) == 1:
            self.router.submit(name)
            return
        spare = self.add_engine(name, self.setup.engines["prefill"])  # D has other peers.
        router = Router(spare, self.decode, self.setup.shape, Routing())
        router.submit(name)
        self.run_to_rest()
        router.hand_off(name)

    def store_prompt(self, name: str, engine: Engine, sender: str | None = None) -> None:
        """Have the engine serve this request's prompt to an earlier client, and so store it."""
        shape = self.setup.shape
        prompt = replace(shape, own_tokens=shape.stored_tokens or shape.own_tokens).prompt(name)
        engine.add(sender or self._extra_name(), prompt, None, shape.decode_tokens, keys=shape.keys)
        self.run_to_rest()
        if self.deployment:
            self.settler.forget_local_kv(engine)
            self.other_clients.cache_shared_prefix()
        else:
            engine.erase_free_blocks()

    def _stand_in(self) -> None:
        stand_ins.install(self, self.clock)

    def _add_engines(self, engines: dict[str, EngineSettings]) -> list[Engine]:
        return [self.add_engine(name, settings) for name, settings in engines.items()]

    def _attach(self, engine: Engine) -> Engine:
        self.engines.append(engine)
        self.callback(engine.close)
        self.journal.after_step.append(engine.check_blocks)
        self.transport.attach(engine)
        return engine

    def _delayed(self) -> set[str]:
        """The requests that the test keeps waiting, and those behind them or behind a fault."""
        delayed = set(self.router.owed) | (self.transport.held_up() & self.under_way)
        for engine in self.engines:
            if engine.is_held:
                delayed |= {engine.names[each] for each in engine.live | engine.known}
                delayed |= self.awaiting_a_peer
        # One that queues on P may have a block on D.
        while more := self._behind(delayed | self.journal.excused) - delayed:
            delayed |= more
        return delayed

    def _behind(self, others: set[str]) -> set[str]:
        """The requests that queue for a block, or in the connector, behind one of the others."""
        behind = self.transport.queued_behind(others)
        for engine in self.engines:
            if any(table and engine.names[e] in others for e, table in engine.block_tables.items()):
                behind |= engine.with_status("waiting")
        return behind

    def _shown(self) -> list[Engine]:
        return [e for e in self.engines if not (e.is_killed or is_the_rigs_own(e.name))]

    def _extra_name(self) -> str:
        return f"extra{next(self._serial)}"
