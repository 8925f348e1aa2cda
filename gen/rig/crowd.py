"""A follow-up in which requests of every kind share an engine, under an operator's limits.

The deployment seeds the limits, the requests and when each comes, so a test repeats exactly.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from unittest import mock

from gen.rig.model import PROMPT_TOKENS, SAMPLED_TOKEN
from gen.rig.monitors.scheduling import Limits, SchedulingMonitor
from gen.rig.vllm import frontend

if TYPE_CHECKING:
    from gen.rig.engine import Engine
    from gen.rig.follow_ups import Client

_TURNS = 12  # in which things happen. Then all comes to rest.
_ROOMY_BLOCKS = 20  # for three loads and a session
_ANSWERS = (2, 5, 9)  # in tokens
_TAILS = (1, 4, 28)  # tokens after a stored prompt's last whole chunk
_IMAGES = (4, 7, 11, 2048)  # tokens of encoder: for one image, for one prompt's, for more, for all


def send(client: Client) -> None:
    """Requests that the connector loads go through the client's router, and the others do not."""
    deployment, first = client.deployment, client.cluster.engines[0]
    if client.cluster.journal.has_fault or deployment.fault:
        return
    _Crowd(client, client.engine).send()
    # Only an engine that loads nothing preempts a request whose token is in flight.
    if first is not client.engine and deployment.async_scheduling and deployment.small_pool:
        _Crowd(client, first).send()


class _Crowd:
    def __init__(self, client: Client, engine: Engine) -> None:
        self._client, self._engine, self._cluster = client, engine, client.cluster
        self._is_decode = engine is not client.cluster.engines[0]  # behind a P
        self._random = random.Random(f"{client.deployment.label} {client.new(engine.name, 2)}")
        self._events: dict[int, list[Callable[[], object]]] = defaultdict(list)  # by turn
        self._answers: dict[str, list[int]] = {}  # the lengths that each request is to get
        self._direct: list[str] = []
        self._limits = self._draw_limits()
        self._monitor = SchedulingMonitor(self._engine, self._limits)
        size, tokens = self._engine.block_size, self._limits.max_num_scheduled_tokens
        # A few fill the pool, unless that would take too many steps.
        most = min(self._engine.settings.blocks // 2, 2 * tokens // size)
        self._blocks = max(1, min(most, client.longest // size - 1))

    def send(self) -> None:
        client, engine, draw = self._client, self._engine, self._random
        # vLLM reserves no blocks for a session's next input. In a full pool it and a request that
        # has loaded would wait for each other for ever.
        is_roomy = not client.deployment.small_pool and engine.settings.blocks >= _ROOMY_BLOCKS
        has_session = is_roomy or draw.random() < 0.3
        if engine is client.engine and (is_roomy or not has_session):
            self._plan_loads()
        for number in range(4):
            self._at(draw.randrange(_TURNS // 2), self._add, f"a request of a crowd, {number}")
        # Only the model runner, which does not run here, could find a state after accepted drafts.
        if has_session and not (
            engine.settings.model.has("mamba") and engine.settings.draft_tokens
        ):
            self._plan_session()
        self._plan_operator()
        with self._limited(), self._monitor.watching(), frontend.changing(self._give_priority):
            for turn in range(_TURNS + 1):
                for event in self._events[turn]:
                    event()
                if draw.random() < 0.7:
                    self._cluster.router.release_everything()
                    self._cluster.transport.release_everything()
                for each in self._cluster.engines:
                    each.step()
            self._cluster.run_to_rest()
            if (
                not engine.live
                and engine.longest_request <= 6 * self._limits.max_num_scheduled_tokens
            ):
                self._fill_the_pool()
            if engine.live:  # Without the limits it might end.
                self._cluster.settler.judge_liveness()
        client.rest()
        for name, lengths in self._answers.items():
            key = engine.request_id(name)
            if lengths and (got := sorted(self._monitor.answers[key])) != lengths:
                detail = (
                    f"the answers of {key} have {got} tokens, and max_tokens makes it {lengths}"
                )
                engine.journal.report("WithinLimits", f"{engine.name} scheduler", detail)

    def _draw_limits(self) -> Limits:
        draw, settings = self._random.choice, self._engine.settings
        budget, loads = settings.token_budget, draw((None, None, 1, 2))
        limits = Limits(
            max_num_scheduled_tokens=min(
                budget, draw((budget, budget, 2 * settings.block_size + 8))
            ),
            max_num_seqs=min(self._engine.core.scheduler.max_num_running_reqs, draw((2, 3, 8, 8))),
            encoder_compute_budget=draw(_IMAGES),
            encoder_cache_size=draw(_IMAGES),
            long_prefill_token_threshold=draw((0, 0, settings.block_size)),
            policy=draw(("fcfs", "priority")),
            max_num_inflight_kv_loads=loads,
            max_async_kv_loads_per_step=loads and draw((None, 1)),
        )
        is_dense = not (settings.model.has("sliding") or settings.model.has("mamba"))
        if is_dense and budget >= self._engine.longest_request and draw((False, False, True)):
            return replace(
                limits,
                enable_chunked_prefill=False,
                max_num_scheduled_tokens=self._engine.longest_request,
                long_prefill_token_threshold=0,
                encoder_compute_budget=_IMAGES[-1],
                encoder_cache_size=max(limits.encoder_cache_size, _IMAGES[1]),
            )
        return limits

    @contextlib.contextmanager
    def _limited(self) -> Iterator[None]:
        """The scheduler is idle, and gets what its constructor would have made of the limits."""
        scheduler, limits = self._engine.core.scheduler, self._limits
        queues = importlib.import_module("vllm.v1.core.sched.request_queue")
        policy = queues.SchedulingPolicy(limits.policy)
        empty = {
            name: queues.create_request_queue(policy)
            for name, value in vars(scheduler).items()
            if isinstance(value, queues.RequestQueue)
        }
        config = scheduler.scheduler_config
        configured = {key: value for key, value in vars(limits).items() if hasattr(config, key)}
        frontend.allow_images(scheduler, limits.encoder_compute_budget, limits.encoder_cache_size)
        with (
            mock.patch.multiple(config, **configured),
            mock.patch.multiple(
                scheduler,
                policy=policy,
                max_num_scheduled_tokens=limits.max_num_scheduled_tokens,
                max_num_running_reqs=limits.max_num_seqs,
                max_num_active_reqs=limits.max_num_seqs,
                adaptive_long_prefill_threshold=False,
                **empty,
            ),
        ):
            yield
            for name in empty:
                for request in getattr(scheduler, name):
                    if request.is_finished():
                        detail = f"Scheduler.{name} still names {request.request_id}"
                        component = f"{self._engine.name} scheduler"
                        self._engine.journal.report("CleanAtRest", component, detail)

    def _give_priority(self, request: Any) -> None:
        """Later ones tend to be more urgent.

        Those that P gets are alike. In another order on D, each could hold what the other needs.
        """
        if self._limits.policy == "priority" and not request.sampling_params.extra_args:
            request.priority = 2 + self._random.randrange(3) - len(self._answers)

    def _at(self, turn: int, event: Callable[..., object], *arguments: Any) -> None:
        self._events[turn].append(functools.partial(event, *arguments))

    def _plan_loads(self) -> None:
        """On one engine, earlier clients have sent their beginnings, and two may share one."""
        client, draw, chunk = self._client, self._random, self._client.chunk
        most = max(1, min(3, self._blocks) * self._engine.block_size // chunk)
        lengths = [chunk * (1 if self._is_decode else draw.randint(1, most)) for _ in range(3)]
        prompts = [client.new(f"a crowd's load {n}", length) for n, length in enumerate(lengths)]
        tails = [_TAILS[1]] * len(prompts)
        if not self._is_decode:
            prompts[-1] = draw.choice(prompts)
            tails = [draw.choice(_TAILS) + draw.randint(0, most) * chunk for _ in prompts]
            for prompt in prompts:
                client.submit([*prompt, SAMPLED_TOKEN], "the beginning of a crowd's prompt")
            client.rest()
            client.forget()
        turns = draw.choice((1, 1, _TURNS // 2))
        for number, (prompt, tail) in enumerate(zip(prompts, tails, strict=True)):
            answer = draw.choice(_ANSWERS)
            whole = prompt + client.new(f"a crowd's tail {number}", tail)
            while len(whole) + answer > client.longest and len(whole) - chunk > len(prompt):
                del whole[-chunk:]
            self._at(draw.randrange(turns), self._load, whole, answer)

    def _load(self, prompt: list[int], answer: int) -> None:
        if name := self._client.submit(prompt, "a prompt that loads in a crowd", None, answer):
            self._answers[name] = [answer]

    def _add(self, what: str, length: int = 0, answer: int = 0) -> None:
        """Unless its length is given, its answer will soon need another block."""
        draw, engine = self._random, self._engine
        length = length or draw.randint(1, self._blocks) * engine.block_size - draw.randint(1, 4)
        answer = min(answer or draw.choice(_ANSWERS), engine.longest_request - length)
        keys = replace(
            self._cluster.setup.shape.keys,
            image=draw.choice((None, "one image", what)),
            lora=draw.choice("abc") if engine.settings.max_loras else None,
        )
        name = self._name(what)
        self._answers[name] = [answer]
        self._direct.append(name)
        engine.add(name, self._client.new(what, length), None, answer, keys=keys)

    def _fill_the_pool(self) -> None:
        """One request outgrows what another has left it, and then one ends at max_model_len."""
        engine, size = self._engine, self._engine.block_size
        if (rest := engine.longest_request - size) >= size:
            self._add("a request that has one block", PROMPT_TOKENS, self._random.randint(5, 16))
            engine.step()
            self._add("a request that outgrows the pool", rest - 3, self._random.randint(4, 8))
            self._cluster.run_to_rest()
        self._add("a request that ends at max_model_len", engine.longest_request - 5, 5)
        self._cluster.run_to_rest()

    def _plan_session(self) -> None:
        """A streaming session keeps its blocks between inputs, and its last input closes it."""
        client, draw, engine = self._client, self._random, self._engine
        name, answer = self._name("a streaming session"), draw.choice(_ANSWERS[:2])
        first = client.new("a session", engine.block_size - draw.choice((3, 8)))
        # A session drops an answer's last token, on which EAGLE's KV depends. This repeats it.
        second = [SAMPLED_TOKEN, *client.new("a session's second input", 6)]
        whole = first + [SAMPLED_TOKEN] * (answer - 1) + second
        if len(whole) + answer > client.longest:
            return
        inputs, self._answers[name] = [first, second], [answer, answer]
        if draw.random() < 0.3:  # It gets an empty answer, and the session goes on.
            inputs.insert(1, client.new("too long an input", engine.longest_request - 1))
            self._answers[name].insert(0, 0)
        turns = sorted([draw.randrange(3), *(draw.randrange(_TURNS + 1) for _ in inputs)])
        for turn, prompt in zip(turns, [*inputs, None], strict=True):
            self._at(turn, self._stream, name, prompt, whole, answer)

    def _stream(self, name: str, prompt: list[int] | None, whole: list[int], answer: int) -> None:
        """All inputs have one id. The monitors know the session by all the tokens it will have."""
        engine = self._engine

        def as_input(request: Any, _: str) -> Any:
            request.request_id, request.resumable = engine.external_id(name), bool(prompt)
            return request

        with mock.patch.object(frontend, "with_request_id", as_input):
            engine.add(name, prompt or [SAMPLED_TOKEN], None, answer)
        engine.prompts[key := engine.request_id(name)] = whole
        if not prompt:  # Like an abort, it gets no answer.
            engine.aborted.add(key)

    def _plan_operator(self) -> None:
        draw = self._random
        self._at(draw.randrange(_TURNS), self._abort)
        if (pause := draw.choice((None, "PAUSED_NEW", "PAUSED_ALL"))) is not None:
            self._at(start := draw.randrange(_TURNS - 2), self._pause, pause)
            self._at(start, self._add, "a request that comes in a pause", PROMPT_TOKENS)
            self._at(start + 2, self._pause, "UNPAUSED")
        if not self._is_decode and draw.random() < 0.4:
            self._at(draw.randrange(_TURNS), self._engine.preempt)

    def _abort(self) -> None:
        """The model chooses the aborts that concern a P."""
        engine = self._engine
        names = self._direct if self._is_decode else self._answers
        plain = (name for name in names if len(self._answers[name]) == 1)
        if live := [name for name in plain if engine.request_id(name) in engine.live]:
            engine.abort(name := self._random.choice(live))
            self._answers[name].clear()

    def _pause(self, state: str) -> None:
        states = importlib.import_module("vllm.v1.core.sched.interface").PauseState
        self._engine.core.scheduler.set_pause_state(states[state])
        self._monitor.pause = state

    def _name(self, what: str) -> str:
        name = self._cluster.router.unused_name()
        self._engine.journal.descriptions[name] = what
        return name
