"""Writes one stream of events to a bounded set of files, and never makes the engine wait."""

import contextlib
import functools
import logging
import os
import re
import secrets
import socket
import threading
import time
from collections import deque
from pathlib import Path

from msgspec.json import encode  # It comes with vLLM, and is far faster than json.

from gen.events import FORMAT
from gen.events.hooks import Clock, Event

DEFAULT_BYTES = 256 * 2**20
SEGMENTS = 8
QUEUE_BYTES = 8 * 2**20  # What waits for a slow disk. Later events are dropped.
FLUSH_SECONDS, TICK_SECONDS, CLOSE_SECONDS = 0.25, 5, 1
STALE_SECONDS = 600  # A living stream ticks, so a file this old may have no owner.
STALE_STREAMS = 4
_NAME = re.compile(r"((?:scheduler|worker)-[0-9a-f]{12})\.\d+\.jsonl")
logger = logging.getLogger("vllm.kvspec")  # so that it is printed as vLLM's own lines are
# A time daemon may slew the ordinary monotonic clock by several percent, but not this one.
raw_clock = functools.partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC_RAW)


def clock_id() -> str:
    """The same for two processes only if `raw_clock` is."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return secrets.token_hex(8)
    offsets = ""
    with contextlib.suppress(OSError):
        offsets = "/".join(Path("/proc/self/timens_offsets").read_text().split())
    return f"{socket.gethostname()}/{boot}/{offsets}"


class Log:
    """Lines are numbered, and an event that is lost takes a number with it: that is a gap.

    The engine's threads only append to a queue. They take no lock, so a fork can leave none held,
    and a forked child, which has no writing thread, writes nothing.
    """

    def __init__(
        self,
        folder: Path,
        half: str,
        most_bytes: int = DEFAULT_BYTES,
        clock: Clock = raw_clock,
        clock_name: str | None = None,
    ) -> None:
        self._folder, self._most_bytes, self._clock = folder, most_bytes, clock
        self._stream, self._clock_name = f"{half}-{secrets.token_hex(6)}", clock_name
        self._queue: deque[bytes | None] = deque()  # None is a gap.
        self._queued = 0
        self._is_dropping = self._is_closed = False
        self._start: Event | None = None
        self._number = self._segment = 0
        self._warnings: deque[str] = deque(maxlen=1)
        self._warned: set[str] = set()
        self._thread = threading.Thread(target=self._run, name="kvspec observer", daemon=True)
        self._thread.start()

    def put(self, event: Event) -> None:
        if self._is_closed:
            return
        kind = event["event"]
        if kind == "start":
            self._start = event
        if self._queued > QUEUE_BYTES and kind != "end":
            self.lose("the disk is too slow")
            return
        line = encode(event)
        self._queued, self._is_dropping = self._queued + len(line), False
        self._queue.append(line)
        if kind == "end":
            self.close()

    def lose(self, cause: object) -> None:
        """Leave a gap. Of an error only the type is told, since its text may quote a prompt."""
        if not (self._is_dropping or self._is_closed):
            self._is_dropping = True
            self._queue.append(None)
        is_error = isinstance(cause, Exception)
        self._warnings.append(f"it met a {type(cause).__name__}" if is_error else str(cause))

    def close(self) -> None:
        """Write what is left, if that takes no more than a moment."""
        if not self._is_closed:
            self._is_closed = True
            self._thread.join(CLOSE_SECONDS)

    def _run(self) -> None:
        written_at, is_last = time.monotonic(), False
        while not is_last:
            time.sleep(FLUSH_SECONDS)
            is_last = self._is_closed
            try:
                # An idle engine's log must still show that nothing has happened.
                if not self._queue and time.monotonic() - written_at > TICK_SECONDS:
                    self.put({"event": "tick", "t": self._clock()})
                if self._queue:
                    written_at = time.monotonic()
                    self._flush()
            except OSError as error:
                self._warnings.append(f"it cannot write to {self._folder}: {error.strerror}")
            except Exception as error:
                self.lose(error)
            if self._warnings and (warning := self._warnings.pop()) not in self._warned:
                self._warned.add(warning)
                logger.warning("kvspec's observer is dropping events: %s", warning)

    def _flush(self) -> None:
        self._queued = 0
        lines: list[tuple[int, bytes]] = []
        for _ in range(len(self._queue)):
            if line := self._queue.popleft():
                lines.append((self._number, b'{"n":%d,%b\n' % (self._number, line[1:])))
            self._number += 1
        self._folder.mkdir(parents=True, exist_ok=True)
        done = 0
        while done < len(lines):
            done = self._append(lines, done)

    def _append(self, lines: list[tuple[int, bytes]], first: int) -> int:
        """Fill the current file, and return the index of the first line that is left.

        It opens the file anew each time, so anyone may move, empty or delete it.
        """
        limit = self._most_bytes // SEGMENTS
        with self._path(self._segment).open("ab", buffering=0) as file:
            size = file.tell()
            parts = [] if size else [self._header(lines[first][0])]
            room, end = limit - size - sum(map(len, parts)), first
            while end < len(lines) and len(lines[end][1]) <= room:
                parts.append(lines[end][1])
                room, end = room - len(parts[-1]), end + 1
            if end == first and not size:
                self._warnings.append("one is larger than a file may be")
                return first + 1
            data = memoryview(b"".join(parts))
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError:
                with contextlib.suppress(OSError):
                    file.truncate(size)  # Else the next line would be joined to half of one.
                raise
            if not size:
                self._prune(os.fstat(file.fileno()).st_mtime)
        if end < len(lines):
            self._segment += 1
            self._path(self._segment - SEGMENTS).unlink(missing_ok=True)
        return end

    def _header(self, number: int) -> bytes:
        self._clock_name = self._clock_name or clock_id()
        header = {
            "kvspec_log": FORMAT,
            "stream": self._stream,
            "first": number,
            "host": socket.gethostname(),
            "clock": self._clock_name,
            "t": self._clock(),
            "wall": time.time_ns(),
            "start": self._start,
        }
        return encode(header) + b"\n"

    def _prune(self, now: float) -> None:
        """Each restart begins new streams, so those of processes that are gone have a bound too."""
        files, newest = [], dict[str, float]()
        with contextlib.suppress(OSError):  # Another process may be doing the same.
            for path in self._folder.iterdir():
                if name := _NAME.fullmatch(path.name):
                    status = path.stat()
                    files.append((status.st_mtime, status.st_size, name[1], path))
                    newest[name[1]] = max(newest.get(name[1], 0), status.st_mtime)
            room = STALE_STREAMS * self._most_bytes
            for _, size, stream, path in sorted(files, reverse=True):
                if now - newest[stream] > STALE_SECONDS and (room := room - size) < 0:
                    path.unlink(missing_ok=True)

    def _path(self, segment: int) -> Path:
        return self._folder / f"{self._stream}.{segment}.jsonl"
