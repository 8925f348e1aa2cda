"""All that the rig does with CUDA. It needs only torch, so it can be tested without vLLM."""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from gen.rig.errors import RigError

# A tensor, an index of slices and numpy arrays, and the values to put there.
Write = tuple[Any, tuple[Any, ...], Any]
# A connector may wait for the stream inside a hook, where no test can end the pass for it.
PATIENCE_SECONDS = 5.0
_AT_LEAST = 0  # CU_STREAM_WAIT_VALUE_GEQ


def require() -> None:
    # Streams that share one of the driver's queues would wait behind each other's held passes.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    if not torch.cuda.is_available():
        raise RigError(f"--kv-device cuda needs a GPU, and torch {torch.__version__} sees none")


class Array:
    """A tensor on the GPU, indexed as a numpy array is. It waits for no worker's stream."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __getitem__(self, index: Any) -> Any:
        with torch.cuda.stream(torch.cuda.default_stream()):
            return self._tensor.cpu().numpy()[index]

    def __setitem__(self, index: tuple[Any, ...], values: Any) -> None:
        with torch.cuda.stream(torch.cuda.default_stream()):
            _apply([_upload((self._tensor, index, values))])
            torch.cuda.current_stream().synchronize()


class Stream:
    """One worker's compute stream, on which a pass stays queued until the test ends it."""

    def __init__(self) -> None:
        # torch hands out each priority's streams in rotation, and connectors take the default's.
        self._stream = torch.cuda.Stream(priority=-1)
        self._released = torch.zeros(1, dtype=torch.int32, pin_memory=True)
        self._lock = threading.Lock()
        self._held = 0
        _load_kernels()

    def current(self) -> contextlib.AbstractContextManager[Any]:
        context: contextlib.AbstractContextManager[Any] = torch.cuda.stream(self._stream)
        return context

    def hold(self, writes: Iterable[Write]) -> Callable[[], None]:
        """Queue the writes. What it returns lets them run, and waits until they have."""
        with torch.cuda.stream(torch.cuda.default_stream()):
            uploaded = [_upload(write) for write in writes]
        for tensor, index, values in uploaded:
            for each in filter(torch.is_tensor, (tensor, *index, values)):
                each.record_stream(self._stream)  # Else the allocator would reuse it too soon.
        self._held = ticket = self._held + 1
        timer = threading.Timer(PATIENCE_SECONDS, self._release, [ticket])
        timer.daemon = True
        timer.start()
        self._wait_for_release(ticket)
        with self.current():
            _apply(uploaded)
        done = self._stream.record_event()

        def finish() -> None:
            timer.cancel()
            self._release(ticket)
            done.synchronize()

        return finish

    def drain(self) -> None:
        self._release(self._held)
        self._stream.synchronize()

    def _release(self, ticket: int) -> None:
        with self._lock:
            released = self._released.numpy()
            released[0] = max(released[0], ticket)

    def _wait_for_release(self, ticket: int) -> None:
        """torch has no call that makes a stream wait for the host."""
        stream, counter = self._stream.cuda_stream, self._released.data_ptr()
        wait = ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2
        if status := wait(ctypes.c_void_p(stream), ctypes.c_void_p(counter), ticket, _AT_LEAST):
            raise RigError(f"cuStreamWaitValue32 failed with CUDA error {status}")


@functools.cache
def _load_kernels() -> None:
    """CUDA loads a kernel at its first launch, and for that it waits for every stream."""
    array, first = Array(torch.zeros(2, 2, 2, 2, 2, device="cuda")), np.zeros(1, int)
    array[first, first, :, first, :1] = np.zeros((1, 2, 1))


def _upload(write: Write) -> Write:
    tensor, index, values = write
    places = [torch.tensor(i, device="cuda") if isinstance(i, np.ndarray) else i for i in index]
    return tensor, tuple(places), torch.tensor(values, dtype=tensor.dtype, device="cuda")


def _apply(writes: list[Write]) -> None:
    for tensor, index, values in writes:
        tensor[index] = values
