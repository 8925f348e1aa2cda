"""Connectors that are slow or keep a table, and adapters that do less than they say."""

import math
import threading
import time
from collections import deque
from time import monotonic

from gen.rig.contract import Adapter
from gen.tutorial.adapter import TutorialAdapter
from gen.tutorial.hand_off import HandOffConnector


class Unusual(HandOffConnector):
    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        self.options = vllm_config.kv_transfer_config.kv_connector_extra_config


class Slow(Unusual):
    def load(self, load):
        time.sleep(self.options["seconds"])
        super().load(load)

    def save(self, save):
        time.sleep(self.options["seconds"])
        super().save(save)


class Polled(Unusual):
    supports_transfer_polling = True


class StoresLate(Unusual):
    """It copies the KV out at once, and the file appears later."""

    def save(self, save):
        copies = [layer.clone() for layer in self.layers]
        threading.Timer(0.5, self.store.write, (save.file, copies, save.blocks)).start()


class Remembers(Unusual):
    """Its `table` is one of the classes below, and takes the requests that are `taken`."""

    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        self.recent = globals()[self.options["table"]](self.options["bound"] or math.inf)

    def request_finished(self, request, block_ids):
        situations = {
            "all": True,
            "served": request.num_output_tokens,
            "aborted after a hit": request.request_id in self.hits,
        }
        if situations[self.options["taken"]]:
            self.recent.add(request.request_id)
        return super().request_finished(request, block_ids)


class Table:
    def __init__(self, bound):
        self.bound, self.entries, self.size = bound, {}, 0


class Lru(Table):
    def add(self, key):
        self.entries[key] = [key]
        while len(self.entries) > self.bound:
            del self.entries[next(iter(self.entries))]


class ByBytes(Table):
    def add(self, key):
        self.entries[key], self.size = len(key), self.size + len(key)
        while self.size > self.bound and self.entries:
            self.size -= self.entries.pop(next(iter(self.entries)))


class ByAge(Table):
    def add(self, key):
        self.entries = {k: at for k, at in self.entries.items() if monotonic() - at < self.bound}
        self.entries[key] = monotonic()


class ByTimer(Table):
    def add(self, key):
        self.entries[key] = None
        if self.bound < math.inf:
            timer = threading.Timer(self.bound, self.entries.pop, (key,))
            timer.daemon = True
            timer.start()


class RefusesWhenFull(Table):
    def add(self, key):
        if len(self.entries) < self.bound:
            self.entries[key] = None


class Deque:
    def __init__(self, bound):
        self.entries = deque(maxlen=bound if bound < math.inf else None)

    def add(self, key):
        self.entries.append(key)


class DequeAndSet(Deque):
    def __init__(self, bound):
        super().__init__(bound)
        self.members = set()

    def add(self, key):
        if len(self.entries) == self.entries.maxlen:
            self.members.remove(self.entries[0])
        self.entries.append(key)
        self.members.add(key)


class Sliced:
    def __init__(self, bound):
        self.bound, self.entries = min(bound, 2**60), []

    def add(self, key):
        self.entries.append(key)
        del self.entries[: -self.bound]


class DequeForEach(Table):
    """Each deque has a bound, and their number has none."""

    def add(self, key):
        self.entries[hash(key)] = deque([key], maxlen=4)


class KeepsOptions(TutorialAdapter):
    def configure(self, config, loads):
        options = config.get("kv_connector_extra_config", {})
        super().configure(config, loads)
        config["kv_connector_extra_config"] |= options


class OnlyClaims(Adapter):
    def release(self, request_id): ...

    def fail(self, request_id):
        return True

    fail_next_load = fail

    def pass_timeouts(self):
        return True

    def count_locks(self):
        return 3


class NeverAttaches(TutorialAdapter):
    def attach(self, scheduler_half, worker_half): ...

    def fail(self, request_id):
        return True


class HoldsOnlyLoads(TutorialAdapter):
    def attach(self, scheduler_half, worker_half):
        real = worker_half.thread.submit
        super().attach(scheduler_half, worker_half)
        held = worker_half.thread.submit
        worker_half.thread.submit = lambda f, job: (held if f == worker_half.load else real)(f, job)


class StopsTheClock(TutorialAdapter):
    def pass_timeouts(self):
        return True


class HasNoClock(TutorialAdapter):
    pass_timeouts = Adapter.pass_timeouts


class DeniesItsFailures(TutorialAdapter):
    def fail(self, request_id):
        super().fail(request_id)


class HangsInRelease(TutorialAdapter):
    def release(self, request_id):
        threading.Event().wait()
