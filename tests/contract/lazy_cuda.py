"""Stands in on a CPU for a GPU with streams, so that the rig's code for one can run here.

A stream is a queue. Its work runs, in order, as soon as nothing in front of it waits. Only the
calls that the rig and tests/contract/on_streams.py make are covered.
"""

import contextlib
import ctypes
import itertools
import threading
from collections import deque
from unittest import mock

import torch

from gen.rig import gpu
from gen.rig.contract.clocks import sleep

_lock = threading.RLock()
_local = threading.local()
_streams = {}  # by handle
_handles = itertools.count()


def _advance():
    with _lock, torch._C.DisableTorchFunctionSubclass():
        while ready := [e.queue for e in _streams.values() if e.queue and e.queue[0][0]()]:
            ready[0].popleft()[1]()


class Event:
    def __init__(self, **_):
        self.reached = [True]  # of its latest record

    def record(self, stream=None):
        self.reached = reached = []
        (stream or current_stream()).put(lambda: reached.append(True))

    def query(self):
        _advance()
        return bool(self.reached)

    def synchronize(self):
        while not self.query():
            sleep(0.0005)


class Stream:
    def __new__(cls, priority=0):
        stream = super().__new__(cls)
        stream.cuda_stream, stream.queue = next(_handles), deque()
        with _lock:
            _streams[stream.cuda_stream] = stream
        return stream

    def put(self, work=lambda: None, once=lambda: True):
        with _lock:
            self.queue.append((once, work))
        _advance()

    def record_event(self):
        (event := Event()).record(self)
        return event

    def wait_event(self, event):
        self.put(once=event.reached.__len__)

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def synchronize(self):
        self.record_event().synchronize()


_DEFAULT = Stream()


def current_stream():
    return getattr(_local, "stream", _DEFAULT)


@contextlib.contextmanager
def stream(chosen):
    before, _local.stream = current_stream(), chosen
    try:
        yield
    finally:
        _local.stream = before


def synchronize(_=None):
    for each in list(_streams.values()):
        each.synchronize()


def _is_on_host(value):
    return torch.is_tensor(value) and not isinstance(value, OnCard)


class OnCard(torch.Tensor):
    """Its reads and writes go on the current stream. Views are made at once, as on a GPU."""

    is_cuda = True

    def record_stream(self, _):
        pass

    def numpy(self):
        raise TypeError("can't convert a cuda tensor to numpy")

    def cpu(self):
        return torch.empty(self.shape, dtype=self.dtype).copy_(self)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name in ("copy_", "__setitem__"):
            current_stream().put(lambda: function(*args))
            if any(map(_is_on_host, args)) and not kwargs.get("non_blocking"):
                current_stream().synchronize()
            return args[0]
        result = super().__torch_function__(function, types, args, kwargs)
        if name == "clone" or (name == "__getitem__" and not _is_view(result, args[0])):
            current_stream().put(lambda: result.copy_(function(*args)))
        return result


def _is_view(result, source):
    return result.untyped_storage().data_ptr() == source.untyped_storage().data_ptr()


def _maker(real):
    def make(*args, device=None, pin_memory=False, **keywords):
        if str(device).startswith("cuda"):
            return real(*args, **keywords).as_subclass(OnCard)
        return real(*args, device=device, **keywords)

    return make


def _wait_for_flag(handle, address):
    _streams[handle].put(once=lambda: ctypes.c_int32.from_address(address).value >= 1)


@contextlib.contextmanager
def installed():
    makers = {name: _maker(getattr(torch, name)) for name in ("empty", "tensor", "zeros")}
    calls = {each.__name__: each for each in (Event, Stream, current_stream, stream, synchronize)}
    with (
        mock.patch.multiple(torch, **makers),
        mock.patch.multiple(torch.cuda, default_stream=lambda: _DEFAULT, **calls),
        mock.patch.object(gpu, "_wait_for_flag", _wait_for_flag),
    ):
        try:
            yield
        finally:
            _streams.clear()
            _streams[_DEFAULT.cuda_stream] = _DEFAULT
