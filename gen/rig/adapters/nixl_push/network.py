"""The pull connector's network, which here also holds back each worker's writer thread."""

from typing import Any

import msgspec
from vllm.distributed.kv_transfer.kv_connector.v1.nixl import metadata, push_worker

from gen.rig.adapters.nixl_pull.network import NixlNetwork, Observer
from gen.rig.adapters.nixl_push.writer import Threading, Writer
from gen.rig.cluster import Cluster
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.journal import View, step
from gen.rig.vllm.internals import rebind

_HEARTBEAT, _CHECKSUMS = b"HB:", b"KV_CHECKSUM:"
REGISTERS = "decode registers"
# Only the messages of fixes.py have a kind.
_KINDS = {None: REGISTERS, "cancel": "decode cancels", "refusal": "prefill refuses"}


def decode_notification(payload: bytes) -> tuple[str, list[str]]:
    """What sending it is called, and the ids in it."""
    if payload.startswith(metadata.PUSH_REG_NOTIF_PREFIX):
        body = payload.removeprefix(metadata.PUSH_REG_NOTIF_PREFIX)
        message = msgspec.msgpack.decode(body)
        return _KINDS[message.get("kind")], [message["request_id"]]
    if payload.startswith(_HEARTBEAT):
        return "decode sends heartbeat", payload.removeprefix(_HEARTBEAT).decode().split(",")
    if payload.startswith(_CHECKSUMS):
        request_id, *_ = msgspec.msgpack.decode(payload.removeprefix(_CHECKSUMS))
        return "prefill sends completion", [request_id]
    return "prefill sends completion", [payload.decode().rpartition(":")[0]]


class PushNetwork(NixlNetwork):
    def __init__(self, cluster: Cluster, observer: Observer) -> None:
        super().__init__(cluster, observer)
        self.writers: dict[str, list[Writer]] = {}  # by engine and rank
        self.registered: set[str] = set()  # the requests whose registration D has sent

    def _stand_in(self, package: str, worker: Any, is_package: bool) -> None:
        super()._stand_in(package, worker, is_package)
        self._threading, cluster = Threading(), self._cluster
        rebind(cluster, push_worker.__name__, "threading", self._threading)
        rebind(cluster, push_worker.__name__, "logger", _LoudLogger(push_worker.logger))

    def kv_transfer_config(self) -> dict[str, Any]:
        config = super().kv_transfer_config()
        # Short enough that settle() goes past it before it calls a request stranded.
        config["kv_connector_extra_config"]["push_registration_timeout"] = 2 * self.lease_seconds
        return config | {"kv_connector": "NixlPushConnector"}

    def attach(self, engine: Engine) -> None:
        super().attach(engine)
        self.writers[engine.name] = self._claim_writers(engine)
        engine.on_kill += [writer.kill for writer in self.writers[engine.name]]

    def _claim_writers(self, engine: Engine) -> list[Any]:
        writers, self._threading.unclaimed = self._threading.unclaimed, []
        return writers

    def view(self) -> View:
        seen = super().view()
        return {"network.writes": seen.pop("network.reads")} | seen

    @step
    def run_writer(self, engine: str) -> None:
        """Let an engine's writers run until they would block. One that is not woken stays put."""
        if engine not in self.writers:
            raise RigError(f"there is no engine {engine!r}; there are: {', '.join(self.writers)}")
        for writer in self.writers[engine]:
            writer.run()

    def run_writers(self) -> None:
        for writers in self.writers.values():
            for writer in writers:
                writer.run()

    def release_everything(self) -> None:
        self.run_writers()
        while self.is_holding_up or self.under_way():
            super().release_everything()
            self.run_writers()


class _LoudLogger:
    """The writer logs whatever it raises, and goes on. That would hide a moved API too."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exception(self, message: str) -> None:
        raise RigError(f"the writer thread has raised: {message}")
