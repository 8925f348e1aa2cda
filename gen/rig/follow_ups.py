"""The requests that follow a test under a deployment, once everything has come to rest.

Each asks for KV that a connector may have stored wrongly, or under the wrong key. The monitors
judge them like any other request.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

from gen.rig import overlapping
from gen.rig.journal import is_the_rigs_own
from gen.rig.model import prompt_for
from gen.rig.monitors import reuse
from gen.rig.prompts import ExtraKeys
from gen.rig.router import Router

if TYPE_CHECKING:
    from gen.rig.cluster import Cluster
    from gen.rig.deployment import Deployment

_CHUNKS = 3  # of a new prompt: the first, the last and one between
_TAIL = 4  # tokens after its last whole chunk
_STEPS_TO_START = 16
_TRIES_WHEN_FULL = 4


class _Over(Exception):
    """Something is broken or stuck already, and more requests would only add to the report."""


def send(cluster: Cluster, deployment: Deployment) -> None:
    """They go through the router. A P or a D that has a store also gets some of its own."""
    setup, engines = cluster.setup, cluster.engines
    with contextlib.suppress(_Over):
        Client(cluster, deployment, cluster.router).send_all()
        for engine in engines if len(engines) > 1 else ():
            if cluster.transport.room(engine):
                router = Router(engine, engine, setup.shape, setup.routing)
                Client(cluster, deployment, router).send_all()


class Client:
    def __init__(self, cluster: Cluster, deployment: Deployment, router: Router) -> None:
        self.cluster, self.deployment, self._router = cluster, deployment, router
        self.engine, self._shape = router.decode, cluster.setup.shape
        self._is_one_engine = router.prefill is router.decode
        self._engines = [self.engine] if self._is_one_engine else [router.prefill, router.decode]
        self.chunk = max(map(cluster.transport.chunk_tokens, self._engines))
        drafts = bool(deployment.speculative_method)  # A load reserves a block for them.
        self.longest = min(e.longest_request - drafts * e.block_size for e in self._engines)
        # In chunks. Only a store of the engine's own is expected to load anything again.
        blocks = cluster.transport.room(self.engine) if self._is_one_engine else 0
        self.room = blocks * self.engine.block_size // self.chunk

    def send_all(self) -> None:
        cluster, fault = self.cluster, self.deployment.fault
        self._repeat_the_tests_prompts()
        if not cluster.skips_follow_ups or (fault and not cluster.faults.has_fired):
            self._send_new_prompts()
        if self._is_one_engine and (fault or not cluster.skips_follow_ups):
            overlapping.send(self)
        if not cluster.skips_follow_ups:
            cluster.transport.follow_up(self)

    def _send_new_prompts(self) -> None:
        deployment, chunk = self.deployment, self.chunk
        chunks = max(1, min(_CHUNKS, self.room or _CHUNKS, (self.longest - _TAIL) // chunk - 1))
        prompt = self.new("a new prompt", chunks * chunk + _TAIL)
        self._vary_the_length(prompt)
        if deployment.equal_blocks:
            size = self.engine.block_size
            other = self.new("another prefix", size) + prompt[size:]
            self._try_twin(other, self._shape.keys, "equal blocks after another prefix")
        if kind := deployment.extra_key:
            another, without = self._shape.keys.others(kind)
            self.serve(prompt[: chunk + 1], "a short prompt")  # Some store only a first pass.
            self.serve(prompt, f"a stored prompt with no {kind}", without)
            self._try_twin(prompt, another, f"a stored prompt with another {kind}")
        if deployment.equal_blocks or kind:
            self.serve(prompt, "a stored prompt, after its twin")
        self._converse()
        if self._is_one_engine and deployment.max_num_batched_tokens < len(prompt):
            self._abort_in_prefill(self.new("an aborted prompt", len(prompt)))

    def _repeat_the_tests_prompts(self) -> None:
        """They show what the test's order of events has left in a store."""
        router, answers = self._router, self.engine.answers_by_name
        # Of those that share a prompt, the one that it is named for counts.
        by_claim = sorted(router.routes.items(), key=lambda each: each[0] == each[1].prompt_of)
        routes = {r.prompt_of: (name, r) for name, r in by_claim if not is_the_rigs_own(name)}
        ended = {name for name, each in answers.items() if str(each.finish_reason) == "length"}
        is_kept = self._chunks_computed() <= self.room
        self.forget(sum(len(route.prompt) for _, route in routes.values()))
        sent = {}
        for prompt_of, (name, route) in routes.items():
            what = f"the prompt of {prompt_of}, sent again"
            sent[name] = self.submit(route.prompt, what, route.keys), route, what
            if not self.deployment.other_requests:  # Else they all load in one step.
                self.rest()
        self.rest()
        for name, (again, route, what) in sent.items():
            if is_kept and name in ended:
                self._expect_load(
                    again, functools.partial(self.serve, route.prompt, what, route.keys)
                )
        if turns := [name for name in sent if name in ended]:
            self._next_turn(turns[0], f"the second turn of {turns[0]}")

    def _vary_the_length(self, prompt: list[int]) -> None:
        chunk, whole = self.chunk, len(prompt) - _TAIL
        self.serve(prompt, "a new prompt")
        self.serve(prompt, "a new prompt, sent again", is_stored=True)
        self.serve(prompt[:whole], "a stored prompt, cut at a block's end")
        if self.deployment.enable_prefix_caching:
            self.serve(prompt, "a prompt that the prefix cache has", keeps_cache=True)
        self.serve(prompt[: max(chunk, whole - chunk) + 1], "a shorter prompt")
        # With prefix caching it has a local hit, then an external one, and then more to store.
        longer = prompt + self.new("more", chunk)
        self.serve(longer, "a longer prompt", keeps_cache=True)
        self.serve(longer, "a longer prompt, sent again", is_stored=True)

    def _try_twin(self, prompt: list[int], keys: ExtraKeys, what: str) -> None:
        """Its first chunk is stored first, since a lookup stops at a miss."""
        self.serve(prompt[: self.chunk + 1], f"the beginning of {what}", keys)
        self.serve(prompt, what, keys)
        self.serve(prompt, f"{what}, sent again", keys)

    def _converse(self) -> None:
        """One answer's last token, which has no KV, fills a block. The other goes on past one."""
        chunk = self.chunk
        end = chunk * max(1, min(2, self.longest // chunk - 1))
        serial = itertools.count()

        def two_turns(length: int, answer: int) -> str | None:
            prompt = self.new(f"conversation {next(serial)}", length)
            name = self.serve(prompt, "a first turn", decode_tokens=answer)
            return name and self._next_turn(name, "a second turn")

        short = 1 if self._is_one_engine else 2  # Else D would meet full-load-drops-window-edge.
        two_turns(end - short, short)
        name = two_turns(end - 3, 6)
        # vLLM keeps a window or a state only at some blocks' ends.
        is_dense = not any(map(self.engine.settings.model.has, ("sliding", "mamba")))
        is_kept = end // chunk <= self.room and self.cluster.transport.stores_answers(self.engine)
        if is_dense and is_kept:
            self._expect_load(name, functools.partial(two_turns, end - 3, 6))

    def _next_turn(self, name: str, what: str) -> str | None:
        route = self._router.routes[name]
        if len(route.prompt) + route.decode_tokens + _TAIL >= self.longest:
            return None
        self.forget()
        turn = self._router.send(self.new(what, _TAIL), route.keys, 1, what, follows=name)
        self.rest()
        return turn

    def _abort_in_prefill(self, prompt: list[int]) -> None:
        """No later pass can then mend a block that was saved half computed."""
        engine = self.engine
        if not (name := self.submit(prompt, "a prompt that is aborted in prefill")):
            return
        for _ in range(_STEPS_TO_START):
            engine.step()
            if engine.block_tables.get(engine.request_id(name)):
                break
            self.cluster.transport.release_everything()
        if engine.request_id(name) in engine.live:
            self._router.abort(name)
        self.rest()
        self.serve(prompt, "a prompt that was aborted in prefill, sent again")

    def serve(
        self,
        prompt: list[int],
        what: str,
        keys: ExtraKeys | None = None,
        *,
        decode_tokens: int = 1,
        keeps_cache: bool = False,
        is_stored: bool = False,
    ) -> str | None:
        """Returns the request's name, if it has had an answer."""
        if not keeps_cache:
            self.forget(len(prompt) * is_stored)
        name = self.submit(prompt, what, keys, decode_tokens)
        self.rest()
        if is_stored and len(prompt) // self.chunk <= self.room:
            self._expect_load(name, functools.partial(self.serve, prompt, what, keys))
        return name if name in self.engine.answers_by_name else None

    def submit(
        self, prompt: list[int], what: str, keys: ExtraKeys | None = None, decode_tokens: int = 1
    ) -> str | None:
        if len(prompt) + decode_tokens > self.longest:
            return None
        return self._router.send(prompt, keys or self._shape.keys, decode_tokens, what)

    def _expect_load(self, name: str | None, try_again: Callable[[], str | None]) -> None:
        """A last token is always computed, and with EAGLE so is the last block of a hit."""
        if not name:
            return
        engine, journal = self.engine, self.cluster.journal
        length = len(self._router.routes[name].prompt)
        chunks = (length - 1) // self.chunk - (self.deployment.speculative_method == "eagle")
        # Offloading by design loads nothing if the prefix cache leaves it less than a chunk.
        least = (chunks - 1) * self.chunk + engine.block_size

        def shortfall() -> int | None:
            loaded = engine.calls[engine.request_id(name)].computed_from if name else None
            is_short = loaded is not None and loaded < least
            return loaded if is_short and not journal.has_fault else None

        # A store that is full may put off an earlier request's KV, and evict this one's for it.
        is_full = self._chunks_computed() > self.room
        for pause in (0,) * _TRIES_WHEN_FULL * is_full + self.cluster.settler.pauses_for_stores:
            if shortfall() is not None:
                self.cluster.settler.wait_for_stores(pause)
                name = try_again()
        if (loaded := shortfall()) is not None:
            reuse.report(engine, length, loaded, self.chunk)

    def _chunks_computed(self) -> int:
        """No fewer than a store can have been given so far."""
        engine = self.engine
        lengths = (len(engine.prompts[each]) + engine.max_tokens[each] for each in engine.computed)
        return sum(-(-length // self.chunk) for length in lengths if length >= self.chunk)

    def new(self, name: str, length: int) -> list[int]:
        return prompt_for(f"{self._shape.seed}{name} for {self._engines[0].name}", length)

    def forget(self, tokens: int = 0) -> None:
        """Empty the prefix caches. A load of so many `tokens` will find other KV in its blocks."""
        self.cluster.settler.wait_for_stores()
        for engine in self._engines:
            self.cluster.settler.forget_local_kv(engine, tokens * self._is_one_engine)

    def rest(self) -> None:
        self.cluster.run_to_rest()
        if any(each.live for each in self._engines) or not self.cluster.journal.go_on():
            raise _Over
