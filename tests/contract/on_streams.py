"""The tutorial's cache, with its copies on a CUDA stream of its own. Some leave out a wait."""

import tempfile
from types import SimpleNamespace
from unittest import mock

import torch

from gen.rig.contract import Adapter
from gen.tutorial.cache import CacheConnector
from tests.contract.block_store import BlockStore


class _Copy:
    """What the cache needs of a Future, for the work that is on the stream by now."""

    def __init__(self, stream, then):
        self._event, self._then = stream.record_event(), then

    def done(self):
        if self._event.query() and self._then:
            self._then = self._then()
        return not self._then

    def result(self):
        self._event.synchronize()
        self.done()

    def exception(self):
        return None


class OnAStream(CacheConnector):
    """It never makes the host wait in a step: streams wait for each other, and it polls events."""

    def register_kv_caches(self, kv_caches):
        super().register_kv_caches(kv_caches)
        self.stream = torch.cuda.Stream()
        self.thread = SimpleNamespace(submit=lambda start, job: start(job), shutdown=dict)

    def wait_for_the_pass(self):
        self.stream.wait_stream(torch.cuda.current_stream())

    def save(self, save):
        shapes = [(len(save.blocks), *layer.shape[1:]) for layer in self.layers]
        buffers = [torch.empty(shape, pin_memory=True) for shape in shapes]
        self.wait_for_the_pass()
        with torch.cuda.stream(self.stream):
            for layer, buffer in zip(self.layers, buffers, strict=True):
                for place, block in enumerate(save.blocks):
                    buffer[place].copy_(layer[block], non_blocking=True)
        places = list(range(len(save.blocks)))
        return _Copy(self.stream, lambda: self.store.write(save.file, buffers, places))

    def load(self, load):
        saved = torch.load(self.store.folder / load.file, weights_only=True)
        self.store.remove(load.file)
        buffers = [torch.empty(each.shape, pin_memory=True).copy_(each) for each in saved]
        self.wait_for_the_pass()
        with torch.cuda.stream(self.stream):
            for layer, buffer in zip(self.layers, buffers, strict=True):
                for place, block in load.blocks.items():
                    layer[block].copy_(buffer[place], non_blocking=True)
        return _Copy(self.stream, buffers.clear)

    def wait_for_layer_load(self, layer_name):
        if self.sync_loads:
            torch.cuda.current_stream().wait_stream(self.stream)
        self.sync_loads.clear()


class Synchronizes(OnAStream):
    def wait_for_the_pass(self):
        torch.cuda.current_stream().synchronize()

    def wait_for_layer_load(self, layer_name):
        torch.cuda.synchronize()
        self.sync_loads.clear()


class ReportsOnceThePassWaits(OnAStream):
    """An early report does no harm to a request that goes on, if every later pass waits."""

    def load(self, load):
        super().load(load)
        torch.cuda.current_stream().wait_stream(self.stream)
        return SimpleNamespace(done=lambda: True, exception=lambda: None)


class SavesAtOnce(OnAStream):
    def wait_for_the_pass(self):
        pass


class AttendsAtOnce(OnAStream):
    def wait_for_layer_load(self, layer_name):
        self.sync_loads.clear()


class ReportsAtOnce(OnAStream):
    def load(self, load):
        super().load(load)
        return SimpleNamespace(done=lambda: True, exception=lambda: None)


class ThreadSavesAtOnce(CacheConnector):
    """A thread's current stream is the default one, which does not wait for the worker's."""

    def save(self, save):
        copies = [layer[save.blocks].cpu() for layer in self.layers]
        self.store.write(save.file, copies, list(range(len(save.blocks))))


class Folder(Adapter):
    """It holds nothing back."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="kvspec-")

    def configure(self, config, loads):
        options = {"folder": self._folder.name, "async_loads": loads == "async"}
        config["kv_connector_extra_config"] = options

    def close(self):
        self._folder.cleanup()


class KeepsNothing(BlockStore):
    """So it can be given a Mamba hybrid."""

    def __init__(self, vllm_config, role, kv_cache_config):
        with mock.patch.object(type(kv_cache_config), "has_mamba_layers", False):
            super().__init__(vllm_config, role, kv_cache_config)

    def entries(self, request, indexes):
        return []
