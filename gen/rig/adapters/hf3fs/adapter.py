"""Gives the connector its server and its files, and holds back and fails its transfers."""

import functools
import os
import queue
from types import SimpleNamespace
from typing import Any
from unittest import mock

from vllm.distributed.kv_transfer.kv_connector.v1.hf3fs import hf3fs_connector
from vllm.distributed.kv_transfer.kv_connector.v1.hf3fs.utils.hf3fs_mock_client import Hf3fsClient

from gen.rig import servers
from gen.rig.adapters.hf3fs.server import metadata_server
from gen.rig.adapters.hf3fs.tasks import HeldQueue
from gen.rig.contract.built_in import BuiltIn
from gen.rig.engine import Engine
from gen.rig.environment import LOOPBACK

_FILE_BYTES, _SMALL_FILE_BYTES = 2**28, 2**19  # A page has 16 to 320 KiB.
_ROOM = 256
_METADATA_CALLS = ("allocate_pages_for_keys", "confirm_write_for_keys", "get_key_locations")


class HF3FSAdapter(BuiltIn):
    def start(self) -> None:
        self._saves: list[HeldQueue] = []
        self._loads: list[HeldQueue] = []
        self._failing: set[str] = set()
        self._url, state = servers.shared(metadata_server)
        state.clear()
        client, enter = hf3fs_connector.Hf3fsMetadataClient, self.cluster.enter_context
        # The connector reads hf3fs_metadata_server_url, and then connects to the client's default.
        defaults = (self._url, *client.__init__.__defaults__[1:])
        self.cluster.callback(
            setattr, client.__init__, "__defaults__", client.__init__.__defaults__
        )
        client.__init__.__defaults__ = defaults
        enter(mock.patch.dict(os.environ, no_proxy=LOOPBACK))
        held = SimpleNamespace(**vars(queue) | {"Queue": HeldQueue})
        enter(mock.patch.multiple(hf3fs_connector, queue=held, Hf3fsClient=Hf3fsClient))
        self._add_faults(client)

    def configure(self, config: dict[str, Any], loads: str) -> None:
        extra, deployment = self.extra(config), self.cluster.deployment
        is_small = deployment and deployment.small_tier
        self._is_roomy = not is_small and "hf3fs_file_size" not in extra
        extra.setdefault("hf3fs_metadata_server_url", self._url)
        extra.setdefault("hf3fs_storage_path", str(self.folder))
        extra.setdefault("hf3fs_file_size", _SMALL_FILE_BYTES if is_small else _FILE_BYTES)

    def attach(self, scheduler_half: Any, worker_half: Any) -> None:
        manager = worker_half._async_manager
        self._saves.append(manager._save_queue)
        self._loads.append(manager._load_queue)
        self.cluster.callback(_stop_threads, manager)

    def room(self, engine: Engine) -> int:
        """It never evicts, so a full file takes nothing more."""
        return _ROOM * self._is_roomy

    def release(self, request_id: str) -> None:
        for tasks in self._loads + self._saves:
            tasks.release(lambda task: task[0] == request_id)

    def fail(self, request_id: str) -> bool:
        """With async scheduling the workers may not have the load yet."""
        self._failing.add(request_id)
        self.release(request_id)
        return True

    def _served(self, *_: Any) -> list[str]:
        return [tasks.running[0] for tasks in self._loads + self._saves if tasks.running]

    def _add_faults(self, client: type) -> None:
        read = Hf3fsClient.batch_read

        def read_unless_failed(*arguments: Any) -> Any:
            is_failed = self._failing.intersection(self._served())
            return (_io_error if is_failed else read)(*arguments)

        self.cluster.enter_context(mock.patch.object(Hf3fsClient, "batch_read", read_unless_failed))
        for call in ("batch_read", "batch_write"):
            self.faults.wrap(Hf3fsClient, call, fails=_io_error, hurts=self._served)
        gone = functools.partial(RuntimeError, "Failed to connect to metadata server")
        self.faults.wrap(client, "batch_key_exists", raises=gone, down="raises")
        for call in _METADATA_CALLS:
            self.faults.wrap(client, call, raises=gone, down="raises", hurts=self._served)


def _io_error(client: Any, offsets: list[int], *_: Any) -> list[int]:
    return [-1] * len(offsets)


def _stop_threads(manager: Any) -> None:
    manager._stop_event.set()
    manager._save_queue.wake_up()
    manager._load_queue.wake_up()
