"""The requests that a deployment's other clients send before and during a test."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from gen.rig.deployment import Deployment
from gen.rig.model import prompt_for
from gen.rig.prompts import ExtraKeys

if TYPE_CHECKING:
    from gen.rig.cluster import Cluster


class OtherClients:
    """Each goes to P right behind one of the test's requests, and to D with it or after it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._router = cluster, cluster.router
        self._deployment = cluster.deployment or Deployment()  # which has no other clients
        self._leaders: dict[str, str] = {}  # the test's request that each goes with
        self._router.n = self._deployment.n
        if cluster.deployment:
            self._router.after_submit, self._router.after_hand_off = self._submit, self._hand_off
            cluster.journal.after_step.append(self._keep_up)

    def cache_shared_prefix(self) -> None:
        """Put what all prompts begin with in each engine's prefix cache. The cluster is at rest."""
        shape = self._cluster.setup.shape
        if self._deployment.local_hit and self._deployment.enable_prefix_caching:
            prompt = replace(shape, own_tokens=1).prompt("an earlier client")
            for engine in self._cluster.engines:
                engine.add(self._router.unused_name(), prompt, None, keys=shape.keys)
                self._cluster.run_to_rest()

    def _submit(self, leader: str) -> None:
        for index in range(self._deployment.other_requests):
            make = self._stranger if index % 2 else self._relative
            self._leaders[self._router.send(*make(leader, index))] = leader

    def _relative(self, leader: str, index: int) -> tuple[list[int], ExtraKeys, int, str]:
        """It wants the same blocks at the same time, or those that only an extra key sets apart."""
        route, kind = self._router.routes[leader], self._deployment.extra_key
        if kind:
            return route.prompt, route.keys.others(kind)[0], 1, f"{leader} with another {kind}"
        ending = prompt_for(f"{index} beside {leader}", 2)
        return route.prompt[:-2] + ending, route.keys, 1, f"{leader} with another ending"

    def _stranger(self, leader: str, index: int) -> tuple[list[int], ExtraKeys, int, str]:
        """It is shorter, and needs another block as it decodes, for which a small pool preempts."""
        route, cluster = self._router.routes[leader], self._cluster
        size = max(engine.block_size for engine in cluster.engines)
        length = max(1, (len(route.prompt) - 1) // size // 2) * size - 2
        room = min(engine.longest_request for engine in cluster.engines)
        prompt = prompt_for(f"{cluster.setup.shape.seed}{index} beside {leader}", length)
        return prompt, route.keys, min(4, room - length), f"a request beside {leader}"

    def _hand_off(self, leader: str) -> None:
        for name in self._router.in_hand:
            if self._leaders.get(name) == leader:
                self._router.hand_off(name)

    def _keep_up(self) -> None:
        """A fault that hurts one sample of a request may hurt the others."""
        excused, routes = self._cluster.journal.excused, self._router.routes
        excused.update(
            [child for name in excused & routes.keys() for child in routes[name].children]
        )
        for leader in dict.fromkeys(self._leaders.values()):
            route = routes[leader]
            if route.is_at_decode or route.is_dropped or route.is_rejected:
                self._hand_off(leader)
