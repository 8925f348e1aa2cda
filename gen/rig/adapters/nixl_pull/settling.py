"""What follows a test of NIXL under a deployment: second turns, restarts and sleep."""

import itertools
from collections.abc import Mapping
from typing import Any

from gen.rig.adapters.nixl_pull import turns
from gen.rig.engine import Engine
from gen.rig.monitors import leaks
from gen.rig.router import Router
from gen.rig.settling import Settler
from gen.rig.setup import Routing

_AFTER_RESTART, _AFTER_TTL = "after-restart", "after-ttl"
_ENGINE_TTL_SECONDS = 3600


def _transfer_config(engine: Engine) -> Any:
    return engine.core.vllm_config.kv_transfer_config


def _can_sleep(engine: Engine) -> bool:
    return bool(engine.worker.connector.supports_sleep_mode(_transfer_config(engine)))


class NixlSettler(Settler):
    def judge(self) -> None:
        super().judge()
        cluster, options = self.cluster, self.cluster.network.options
        pair = [cluster.prefill, cluster.decode]
        if not (cluster.deployment and self._judged() and self.journal.go_on()):
            return
        if options.get("restarts") and not any(engine.is_killed for engine in pair):
            getattr(cluster, options["restarts"]).kill()
        if any(engine.is_killed for engine in pair):
            self._serve(*(self._restart(e) if e.is_killed else e for e in pair))
        elif not (cluster.skips_follow_ups or self.journal.has_fault):
            for engine in filter(_can_sleep, pair):
                self._serve_after_sleep(engine)

    def follow_up(self) -> None:
        cluster = self.cluster
        if cluster.deployment and self._judged() == cluster.engines and self.journal.go_on():
            cluster.move_clock(_ENGINE_TTL_SECONDS + 1)  # Each engine drops its idle peer.
            if cluster.network.options.get("bidirectional"):
                turns.converse(cluster)  # The usual requests would fill D's pool with kept turns.
                self.judge_liveness()
            else:
                super().follow_up()

    def judge_liveness(self) -> bool:
        if self.cluster.network.options.get("bidirectional"):
            self.run_to_rest()
            if self._judged() == self.cluster.engines:
                turns.check_released(self.cluster)
        return super().judge_liveness()

    def may_wait_for_timeout(self) -> bool:
        """D keeps a turn's blocks for the next, which may never come."""
        keeps = any(each.held for each in self._judged() if each.name.endswith("decode"))
        return keeps and bool(self.cluster.network.options.get("bidirectional"))

    def _serve_after_sleep(self, engine: Engine) -> None:
        if not self.journal.violations:
            engine.sleep_and_wake_up()
            self.cluster.submit_another_request()
            self.judge_liveness()

    def _restart(self, killed: Engine) -> Engine:
        """The new engine has the same address, and an id of its own."""
        killed.core.scheduler.shutdown()
        self.cluster.network.reset_connections()
        self.cluster.network.take_over(killed)
        settings = self.cluster.setup.engines[killed.name]
        return self.cluster.add_engine(f"restarted {killed.name}", settings)

    def _serve(self, prefill: Engine, decode: Engine) -> None:
        router = Router(prefill, decode, self.cluster.setup.shape, Routing())
        router.submit(_AFTER_RESTART)
        self.run_to_rest()
        router.hand_off(_AFTER_RESTART)
        self.judge_liveness()
        if self._keep_dead_peers():
            self.cluster.move_clock(_ENGINE_TTL_SECONDS + 1)
            router.submit(_AFTER_TTL)
            self.run_to_rest()
            router.hand_off(_AFTER_TTL)
            self.judge_liveness()
        for engine, what in self._keep_dead_peers():
            self.journal.report("CleanAtRest", f"{engine.name} worker", f"{what} for ever")

    def _keep_dead_peers(self) -> list[tuple[Engine, str]]:
        """Only a handshake makes an engine drop any, and one that fails leaves a part behind."""
        cluster = self.cluster
        if self.journal.violations or (cluster.deployment and cluster.deployment.fault):
            return []
        dead = [_transfer_config(each).engine_id for each in cluster.engines if each.is_killed]
        kept = []
        for agent in cluster.network.agents.values():
            if agent.is_dead or all(peer.is_dead for peer in agent.loaded):
                continue
            if agent.keeps_a_dead_peer:
                kept.append((agent.owner, "nixl keeps a dead peer's metadata or descriptors"))
            for _, place in leaks.find(agent.owner.workers[agent.rank].connector, dead):
                if not _has_only_numbers(place):
                    kept.append((agent.owner, f"{place.path} keeps a dead peer"))
        return kept


def _has_only_numbers(key: leaks.Place) -> bool:
    """A peer's generation, leases and back-off are meant to outlast its connection."""
    for table, entry in itertools.pairwise(key.route):
        if isinstance(table, Mapping) and isinstance(entry, str | tuple) and entry in table:
            parts = value if isinstance(value := table[entry], tuple) else (value,)
            return all(isinstance(each, int | float) for each in parts)
    return False
