"""The transport of a connector that the rig knows only by its config, and by an adapter."""

import contextlib
import copy
import math
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gen.rig import causes, environment
from gen.rig.cluster import Cluster
from gen.rig.contract import clocks, complaints
from gen.rig.contract.built_in import BuiltIn
from gen.rig.contract.contents import LayerMonitor
from gen.rig.contract.patience import let_threads_run
from gen.rig.contract.peer import Locks, Timeouts
from gen.rig.contract.settling import ThreadedSettler, awaited, progress
from gen.rig.contract.streams import ConnectorStreams, StreamMonitor
from gen.rig.contract.target import Target
from gen.rig.contract.transfers import Transfers
from gen.rig.contract.watchdog import Hang
from gen.rig.engine import Engine
from gen.rig.errors import NotExercised, check_choice
from gen.rig.journal import is_the_rigs_own, step
from gen.rig.model import Work
from gen.rig.monitors.calls import Calls, watch
from gen.rig.setup import Routing, Setup, Shape
from gen.rig.transport import Transport
from gen.rig.vllm import engine_core
from gen.rig.vllm.engine_core import EngineSettings
from gen.rig.vllm.layered_worker import LayeredWorker

PHASES = ("queued", "looked_up", "loading", "loaded", "computing", "decoding", "finished")
# A cache keeps whole blocks and a last token is always computed, so one of the model's is two here.
BLOCKS_A_PROMPT = 2
_BLOCK = LayeredWorker.block_size
_SHORT_PROMPT = _BLOCK + _BLOCK // 4
_RECENT = 256  # of the requests that had ended when an engine was last empty


class AnyConnector(Transport):
    engine_names = ("engine", "prefill", "decode")
    settler = ThreadedSettler
    transfers: Transfers

    def __init__(self, cluster: Cluster, target: Target) -> None:
        super().__init__(cluster)
        self.target, self.transfers = target, Transfers(self)
        self.missed: list[str] = []  # where the test meant to act, and could not
        self.doubts: list[str] = []  # what looked wrong, and could not be judged
        self.is_judged = True  # to the end
        self.monitors: dict[Engine, LayerMonitor] = {}
        self.final_requests: list[Calls] | None = None  # once only unjudged traffic follows
        self._wanted_phases: dict[str, str] = {}
        self._warmed: set[str] = set()
        self._streams = ConnectorStreams(cluster.engines)
        self._long_ended: dict[Engine, int] = {}  # how many of its first requests
        with contextlib.ExitStack() as stack:  # The cluster closes nothing if this raises.
            stack.enter_context(clocks.movable())
            stack.enter_context(target.watchdog.watching())
            self.complaints = stack.enter_context(complaints.listening())
            self.adapter = target.new_adapter(cluster)
            cluster.enter_context(stack.pop_all())
        self.holds_everything = isinstance(self.adapter, BuiltIn) and self.adapter.holds_everything
        self.locks, self.timeouts = Locks(self), Timeouts(self)
        self._starting = cluster.enter_context(contextlib.ExitStack())
        cluster.callback(self.adapter.close)
        cluster.enter_context(_blamed_on_the_connector())

    def deploy(
        self,
        *,
        pair: bool = False,
        loads: str = "async",
        room: int = 1,
        decode_tokens: int = 1,
        failure_policy: str = "fail",
    ) -> Setup:
        """`room` is in prompts. With two tokens to decode, the second needs another block."""
        if not pair and self.target.config["kv_role"] != "kv_both":
            raise NotExercised("one engine stores and loads only with the kv_role kv_both")
        self._loads = loads
        with self.target.watchdog.starting():
            if self.cluster.deployment:
                self.adapter.use_deployment(self.cluster.deployment)
            if isinstance(self.adapter, BuiltIn):
                self.adapter.start()
        common = EngineSettings(
            {"kv_load_failure_policy": failure_policy},
            room * BLOCKS_A_PROMPT,
            caches_prefixes=self.target.habits.needs_prefix_caching,
            zeroes_blocks=LayeredWorker.handles_preemptions_first,
            worker=LayeredWorker,
        )
        roles = (
            {"prefill": "kv_producer", "decode": "kv_consumer"} if pair else {"engine": "kv_both"}
        )
        shape = Shape(
            own_tokens=BLOCKS_A_PROMPT * _BLOCK if decode_tokens > 1 else _SHORT_PROMPT,
            decode_tokens=decode_tokens,
            seed=uuid.uuid4().hex,  # A store may outlive the test, and the run.
        )
        engines = {name: common.with_config(kv_role=role) for name, role in roles.items()}
        return Setup(engines, shape, Routing(needs_params=False))

    def configure(self, name: str, settings: EngineSettings) -> EngineSettings:
        self._starting.enter_context(self.target.watchdog.starting())
        if environment.device() == "cuda" and not self.cluster.engines:
            self.cluster.enter_context(self._streams.watching())
        ours = settings.kv_transfer_config
        config = ours | copy.deepcopy(self.target.config)
        if config["kv_role"] != "kv_both":
            config["kv_role"] = ours["kv_role"]
        if self.cluster.engines:  # The user's port is P's.
            config["kv_port"] = ours["kv_port"]
        if config.get("engine_id"):
            config["engine_id"] += f"-{name}"
        self.adapter.configure(config, self._loads)
        return replace(settings, kv_transfer_config=config)

    def attach(self, engine: Engine) -> None:
        monitor = self._new_monitor(engine)
        monitor.loads.marks_ends = self.transfers.must_hold == "saves"
        engine.contents = engine.device.contents = self.monitors[engine] = monitor
        halves = [worker.connector for worker in engine.workers]
        self.adapter.attach_ranks(engine.core.scheduler.connector, halves)
        if isinstance(self.adapter, BuiltIn):
            self.windows = self.adapter.windows()
        self._starting.close()
        self.locks.start_counting()
        lookups = engine.core.scheduler.connector, "get_num_new_matched_tokens"
        watch(*lookups, after=lambda *_: self.locks.count())  # A lock may not outlast the step.

    @step
    def warm_up(self, name: str) -> None:
        """An earlier client sent the beginning of this request's prompt."""
        self._warmed.add(name)
        tokens = self.cluster.setup.shape.stored_tokens or _SHORT_PROMPT
        self.serve_again(name, f"earlier-{name}", tokens)
        self.cluster.run_to_rest()
        self.wait_for_stores()
        self.overwrite_free_blocks()
        self.cluster.other_clients.cache_shared_prefix()

    @step
    def catch_up(self, /, **phases: str) -> None:
        """Step until each request has come at least that far. It may never, so not for long."""
        for name, phase in phases.items():
            check_choice(f"the phase of {name}", phase, *PHASES)
        self._wanted_phases = phases

        def behind() -> list[str]:
            return [n for n, p in phases.items() if PHASES.index(self._phase(n)) < PHASES.index(p)]

        def half_step() -> None:
            for name in behind():
                if PHASES.index(phases[name]) > PHASES.index("loading"):
                    self.transfers.finish(name)
            for engine in self.cluster.engines:
                if behind():
                    (engine.end_step if engine.is_in_step else engine.schedule)()

        def left() -> set[str]:
            is_up = not any(engine.is_dead for engine in self.cluster.engines)
            return awaited(self.cluster) or {"a request"} if is_up and behind() else set()

        self.target.patience.wait(half_step, left, lambda: progress(self.cluster), share=0.1)

    @step
    def pass_timeouts(self) -> None:
        """Pass the timeouts, unless a request still needs a hold: no rule says how long one is."""
        if any(engine.live for engine in self.cluster.engines) or self.cluster.router.in_hand:
            return
        if not self.timeouts.try_to_pass():
            self.missed.append("no adapter moved the clock")

    def release(self, request_ids: Iterable[str]) -> None:
        """Let their transfers end. On a GPU, so do all that are queued on the same streams."""
        self._streams.release()
        for request_id in request_ids:
            self.adapter.release(request_id)
        if self.holds_everything:  # Then nothing waits for a copy that is still running.
            self._streams.synchronize()

    def release_everything(self) -> None:
        self.locks.count()
        for engine in self.cluster.engines:
            self.release(list(engine.prompts)[self._long_ended.get(engine, 0) :])
            if not (engine.live or engine.known):  # Filling a table sends thousands.
                self._long_ended[engine] = max(0, len(engine.prompts) - _RECENT)

    def progress(self) -> int:
        return self.adapter.progress() if isinstance(self.adapter, BuiltIn) else 0

    def room(self, engine: Engine) -> int:
        """Nothing obliges a P or a D to store and load, nor a connector whose adapter is silent."""
        if len(self.cluster.engines) > 1:
            return 0
        if isinstance(self.adapter, BuiltIn):
            return self.adapter.room(engine)
        return self.adapter.tokens_kept() // engine.block_size

    def stores_answers(self, engine: Engine) -> bool:
        return isinstance(self.adapter, BuiltIn) and self.adapter.stores_answers(engine)

    def chunk_tokens(self, engine: Engine) -> int:
        if isinstance(self.adapter, BuiltIn):
            return self.adapter.chunk_tokens(engine)
        return math.lcm(self.adapter.tokens_per_key() or 1, engine.block_size)

    def leaks(self) -> list[tuple[str, str]]:
        locks = self.locks.count()
        return [("peer", f"it still has {locks} locks or jobs")] if locks else []

    def before_abort(self, name: str) -> None:
        if (wanted := self._wanted_phases.get(name)) not in (None, phase := self._phase(name)):
            self.missed.append(f"{name} was to be aborted when {wanted}, and was {phase}")

    @property
    def requests(self) -> list[Calls]:
        """Each request on each engine, with what the rig knows of it, for the rules to judge."""
        if self.final_requests is not None:
            return self.final_requests
        first, router = self.cluster.engines[0], self.cluster.router
        computed_by: dict[str, Calls] = {}
        for name, route in router.routes.items():
            on_first = first.calls[first.request_id(name)]
            if computed_by.setdefault(route.prompt_of, on_first) is not on_first:
                on_first.source = computed_by[route.prompt_of]
            if router.engine_of(name) is not first:
                self.calls_of(name).source = on_first
                self.calls_of(name).is_handed_off = bool(router.params_of(name))
        for engine, monitor in self.monitors.items():
            for request_id in monitor.with_wrong_kv:
                engine.calls[request_id].has_wrong_kv = True
        return [calls for engine in self.cluster.engines for calls in engine.calls.values()]

    @property
    def abandoned(self) -> set[str]:
        """The ids on P of the answers that were dropped. No connector can know of these."""
        return self.cluster.router.dropped & self.cluster.engines[0].answers.keys()

    def calls_of(self, name: str) -> Calls:
        engine = self.cluster.router.engine_of(name)
        return engine.calls[engine.request_id(name)]

    def check_load_happened(self, name: str) -> None:
        """Note it if a request that should have hit had no load of the kind that the test wants."""
        calls, router = self.calls_of(name), self.cluster.router
        is_handed_off = router.routes[name].is_at_decode and router.params_of(name)
        is_hit = calls.first_block is not None and (name in self._warmed or is_handed_off)
        if is_hit and not (calls.sync_loads if self._loads == "sync" else calls.async_loads):
            self.missed.append(f"{name} was to have a load that is {self._loads}")
        if (calls.was_made_to_fail or calls.sync_load_fails) and not calls.has_failed_load:
            self.missed.append(f"the load of {name} was to fail, and did not")

    def serve_again(self, name: str, sender: str, tokens: int) -> None:
        """Another client sends so many tokens of this request's prompt."""
        self.cluster.router.submit(sender, own_tokens=tokens, decode_tokens=1, prompt=name)

    def wait_for_stores(self) -> None:
        """A connector that has copied the KV out need not tell the engine when it is stored."""
        if not self.holds_everything:
            let_threads_run()
        clocks.sleep(self.target.habits.store_seconds)

    def overwrite_free_blocks(self) -> None:
        """Run other traffic, so that what a request left in its blocks cannot pass for a load."""
        if self.cluster.deployment:
            self.cluster.settler.forget_local_kv(self.cluster.engines[0])
        else:
            self.cluster.engines[0].submit_other_traffic()
            self.cluster.run_to_rest()

    def _new_monitor(self, engine: Engine) -> LayerMonitor:
        if not engine.worker.stream:
            return LayerMonitor(engine)

        def is_held(batch: list[Work]) -> bool:
            names = (engine.names[work.request_id] for work in batch)
            return self.final_requests is None and not all(map(is_the_rigs_own, names))

        def while_held(batch: list[Work]) -> None:
            """The built-in adapters put a copy behind its pass themselves."""
            if self.transfers.begin_saves_early and not isinstance(self.adapter, BuiltIn):
                for work in batch:
                    self.adapter.release(work.request_id)

        return StreamMonitor(engine, self._streams, is_held, while_held)

    def _phase(self, name: str) -> str:
        engine, calls = self.cluster.router.engine_of(name), self.calls_of(name)
        status = engine_core.statuses(engine.core).get(engine.request_id(name))
        if status == "waiting":
            return "looked_up" if calls.unallocated else "queued"
        if status == "loading":
            return "loading" if calls.is_loading else "loaded"
        if status == "running":
            return "computing" if engine.is_in_step else "decoding"
        # One that is live with no status is still in the input queue.
        return "queued" if engine.request_id(name) in engine.live else "finished"


@contextlib.contextmanager
def _blamed_on_the_connector() -> Iterator[None]:
    """Goes around the engines, so that an error in `shutdown` fails the test."""
    try:
        yield
    except (Exception, Hang) as error:
        if any(frame.f_code.co_name == "shutdown" for frame, _ in causes.frames_of(error)):
            raise AssertionError(f"shutdown fails: {causes.describe(error)}") from None
        raise


TRANSPORT = AnyConnector
