"""Finds the streams in a folder, and reads each in order, with its gaps."""

import codecs
import contextlib
import gzip
import io
import json
import math
import os
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pydantic
from tqdm import tqdm

from gen.events import FORMAT
from gen.events.hooks import Event
from gen.judge.schema import Header, Start, parse_event
from model.lang.errors import UsageError

_LONGEST_LINE = 2**24
_HEADER_KEY = '"kvspec_log"'
_ARCHIVES = {".tar", ".tgz", ".zip"}
_UNREADABLE = (OSError, EOFError, UnicodeError, zlib.error)


@dataclass
class Stream:
    """All that one scheduler, or one worker, has written."""

    index: int
    header: Header
    files: list[tuple[int, Path]] = field(default_factory=list)  # each with its first number
    # The rest is known once it has been read.
    stretches: list[tuple[float, float]] = field(default_factory=list)  # of time, with no gap
    events: int = 0
    missing: int = 0
    first_damage: str | None = None

    @property
    def start(self) -> Start:
        return self.header.start

    @property
    def has_ended(self) -> bool:
        return bool(self.stretches) and self.stretches[-1][1] == math.inf

    @property
    def is_whole(self) -> bool:
        return self.stretches == [(-math.inf, math.inf)]

    def read(self) -> Iterator[Event | None]:
        """Its events, with None for each gap. One that two files have comes once."""
        expected, began, last = 0, -math.inf, None
        events = (each for _, path in sorted(self.files) for each in self._parsed(path))
        title = f"{self.start.half} of {self.start.engine!r}"
        for event in tqdm(events, title, leave=False, disable=None, unit=" events"):
            if (number := event["n"]) != expected:
                if number < expected:
                    continue
                self.missing += number - expected
                if last is not None:
                    self.stretches.append((began, last))
                began = event["t"]
                yield None
            expected, last = number + 1, event["t"]
            self.events += 1
            yield event
            if event["event"] == "end":
                self.stretches.append((began, math.inf))
                deque(events, maxlen=0)  # Another stream may have been joined to this file.
                return
        if last is not None:
            self.stretches.append((began, last))

    def _parsed(self, path: Path) -> Iterator[Event]:
        """A damaged line is left out, and so shows as a gap."""
        try:
            with _open(path) as file:
                for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                    try:
                        yield parse_event(line)
                    except pydantic.ValidationError:
                        self._check_other_line(path, number, line)
        except _UNREADABLE as error:  # It may have been rotated away since we found it.
            self.first_damage = self.first_damage or f"{path}: {_why(error)}"

    def _check_other_line(self, path: Path, number: int, line: str) -> None:
        if header := _header(path, line):
            if header.stream != self.header.stream:
                raise UsageError(
                    f"{path}:{number}: another stream begins here; keep the observer's files apart"
                )
        elif line.strip():
            self.first_damage = self.first_damage or f"{path}:{number} is no event"


def find(paths: Sequence[Path]) -> tuple[list[Stream], list[str]]:
    """The streams, and why each file that looks like a part of one cannot be used."""
    streams: dict[str, Stream] = {}
    unusable = []
    for path in _files(paths):
        try:
            with _open(path) as file:
                first = next(filter(str.strip, (file.readline(2**16) for _ in range(8))), "")
                if path.suffix == ".gz":  # Its checksum is at its end. One that is cut has none.
                    with contextlib.suppress(EOFError):
                        deque(iter(lambda: file.buffer.read(2**20), b""), maxlen=0)
            header, why = _header(path, first), "it does not begin with the observer's header"
        except _UNREADABLE as error:
            header, why = None, _why(error)
        if header:
            stream = streams.setdefault(header.stream, Stream(len(streams), header))
            stream.files.append((header.first, path))
        elif _ARCHIVES & {*path.suffixes}:
            unusable.append(f"{path}: unpack this archive, and move it away")
        elif path in paths or (".jsonl" in path.suffixes and not path.name.startswith("._")):
            unusable.append(f"{path}: {why}")
    if not (streams or unusable):
        places = ", ".join(map(str, paths))
        raise UsageError(f"no log in {places}; start `vllm serve` with KVSPEC_OBSERVE=DIR")
    return list(streams.values()), unusable


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            walk = os.walk(path, followlinks=True)
            found = (Path(folder, name) for folder, _, names in walk for name in names)
            yield from sorted(filter(Path.is_file, found))
        elif path.is_file():
            yield path
        else:
            raise UsageError(f"{path}: no such folder or file")


def _open(path: Path) -> io.TextIOWrapper:
    file = gzip.GzipFile(path) if path.suffix == ".gz" else path.open("rb")
    try:
        is_wide = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    except _UNREADABLE:
        file.close()
        raise
    # With "replace", a damaged id would parse as another's.
    return io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8-sig", errors="surrogateescape")


def _header(path: Path, line: str) -> Header | None:
    if _HEADER_KEY not in line:
        return None
    try:
        document = json.loads(line.encode())
        if (version := document["kvspec_log"]) > FORMAT:
            raise UsageError(f"{path}: this log has format {version}; upgrade kvspec to read it")
        return Header.model_validate(document)
    except (KeyError, RecursionError, TypeError, ValueError):
        return None


def _why(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
