"""All that the rig does with CUDA. It needs only torch, so it can be tested without vLLM."""

import contextlib
import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch

from gen.rig.errors import RigError

# A tensor, an index of slices and numpy arrays, and the values to put there.
Write = tuple[Any, tuple[Any, ...], Any]
# A connector may wait for the stream inside a hook, where no test can end the pass for it.
PATIENCE_SECONDS = 5.0
_AT_LEAST = 0  # CU_STREAM_WAIT_VALUE_GEQ
_LIBC = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def on_default_stream() -> Iterator[None]:
    """No gate stops that one."""
    with torch.cuda.stream(torch.cuda.default_stream()):
        yield


class Array:
    """A tensor on the GPU, indexed as a numpy array is. It waits for no worker's stream."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __getitem__(self, index: Any) -> Any:
        with on_default_stream():
            return self._tensor.cpu().numpy()[index]

    def __setitem__(self, index: tuple[Any, ...], values: Any) -> None:
        with on_default_stream():
            _apply([_upload((self._tensor, index, values))])
            torch.cuda.current_stream().synchronize()


class Gate:
    """Stops streams until it is opened, or until so many seconds have passed.

    A hook may wait for a stream in native code that keeps the GIL. So it is the kernel that opens
    the gate in the end: a thread reads a timer's count into the flag that the streams wait for.
    """

    def __init__(self, seconds: float) -> None:
        self._flag = next(_FLAGS)
        self._timer: int | None = _LIBC.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC)
        if self._timer == -1:
            raise RigError(f"timerfd_create failed: {os.strerror(ctypes.get_errno())}")
        self.open_in(seconds)
        self._reader = threading.Thread(
            target=os.readv, args=(self._timer, [self._flag]), daemon=True
        )
        self._reader.start()

    @property
    def is_open(self) -> bool:
        return bool(self._flag[0])

    def stop(self, stream: Any) -> None:
        """What is queued on the stream from now on waits for the gate."""
        _wait_for_flag(stream.cuda_stream, self._flag.ctypes.data)

    def open_in(self, seconds: float) -> None:
        whole, rest = divmod(max(1, round(seconds * 1e9)), 10**9)
        _LIBC.timerfd_settime(self._timer, 0, (ctypes.c_long * 4)(0, 0, whole, rest), None)

    def open(self) -> None:
        """Call it in any case, since it also ends the thread."""
        if self._timer is not None:
            self._flag[0] = 1
            self.open_in(0)
            self._reader.join()
            os.close(self._timer)
            self._timer = None


class Stream:
    """One worker's compute stream, on which a pass stays queued until the test ends it."""

    def __init__(self) -> None:
        # torch hands out each priority's streams in rotation, and connectors take the default's.
        self._stream = torch.cuda.Stream(priority=-1)
        self._gates: set[Gate] = set()
        _load_kernels()

    def current(self) -> contextlib.AbstractContextManager[Any]:
        context: contextlib.AbstractContextManager[Any] = torch.cuda.stream(self._stream)
        return context

    def hold(self, writes: Iterable[Write], seconds: float | None = None) -> Callable[[], None]:
        """Queue the writes. What it returns lets them run, and waits until they have."""
        with on_default_stream():
            uploaded = [_upload(write) for write in writes]
        for tensor, index, values in uploaded:
            for each in filter(torch.is_tensor, (tensor, *index, values)):
                each.record_stream(self._stream)  # Else the allocator would reuse it too soon.
        self._gates.add(gate := Gate(seconds or PATIENCE_SECONDS))
        gate.stop(self._stream)
        with self.current():
            _apply(uploaded)
        done = self._stream.record_event()

        def finish() -> None:
            gate.open()
            self._gates.discard(gate)
            done.synchronize()

        return finish

    def is_same_as(self, stream: Any) -> bool:
        return bool(stream.cuda_stream == self._stream.cuda_stream)

    def copy_of(self, tensor: Any) -> Any:
        """The tensor as this point of the stream finds it. Read it after `drain`."""
        with self.current():
            return tensor.clone()

    def drain(self) -> None:
        while self._gates:
            self._gates.pop().open()
        self._stream.synchronize()


@contextlib.contextmanager
def watching_new_streams(on_new: Callable[[Any], None]) -> Iterator[None]:
    """Tells of each torch.cuda.Stream that is made."""
    real = torch.cuda.Stream.__new__

    def new(kind: type, *args: Any, **keywords: Any) -> Any:
        stream = real(kind, *args, **keywords)
        # With an id it is another object for one that exists, such as the default stream.
        if not keywords.keys() & {"stream_id", "stream_ptr"}:
            on_new(stream)
        return stream

    with mock.patch.object(torch.cuda.Stream, "__new__", staticmethod(new)):
        yield


def _flags() -> Iterator[Any]:
    """None is used twice, or freed: a stream may come to a gate long after it has opened."""
    pages = []
    while True:
        pages.append(torch.zeros(512, 1, dtype=torch.int64, pin_memory=True))
        yield from pages[-1].numpy()


_FLAGS = _flags()


def _wait_for_flag(stream: int, address: int) -> None:
    """torch has no call that makes a stream wait for the host."""
    wait = ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2
    if status := wait(ctypes.c_void_p(stream), ctypes.c_void_p(address), 1, _AT_LEAST):
        raise RigError(f"cuStreamWaitValue32 failed with CUDA error {status}")


@functools.cache
def _load_kernels() -> None:
    """CUDA loads a kernel at its first launch, and for that it waits for every stream."""
    tensor, first = torch.zeros(2, 2, 2, 2, 2, device="cuda"), np.zeros(1, int)
    Array(tensor)[first, first, :, first, :1] = np.zeros((1, 2, 1))
    tensor[..., :1].clone()


def _upload(write: Write) -> Write:
    tensor, index, values = write
    places = [torch.tensor(i, device="cuda") if isinstance(i, np.ndarray) else i for i in index]
    return tensor, tuple(places), torch.tensor(values, dtype=tensor.dtype, device="cuda")


def _apply(writes: list[Write]) -> None:
    for tensor, index, values in writes:
        tensor[index] = values
