"""Keeps machine code between runs.

The key has the code's whole source, so an entry cannot be stale, whatever a spec reads. An
entry starts with a digest of its key and its content: one that is damaged or misplaced is a miss.
"""

import contextlib
import functools
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path

from model.run import caches

MAX_BYTES = 256 * 2**20  # for each folder
SHARDS = 64  # Each has its share of the room, so that making room reads one small folder.
_DIGEST = hashlib.sha256().digest_size


@functools.cache
def sources() -> str:
    """A digest of this package. Its kernels use nothing of ours from outside it."""
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()


def cached(inputs: str, make: Callable[[], bytes], folder: str = "native") -> bytes:
    """Return `make()`, from the cache if it has these inputs. An unusable cache only costs time."""
    key = hashlib.sha256(inputs.encode()).digest()
    path = caches.home() / folder / f"{key[0] % SHARDS:02}" / key.hex()
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST] == _checksum(key, entry[_DIGEST:]):
            with contextlib.suppress(OSError):
                os.utime(path)
            return entry[_DIGEST:]
    content = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(uuid.uuid4().hex)
        staged.write_bytes(_checksum(key, content) + content)
        staged.replace(path)
        _evict(path.parent)
    return content


def _checksum(key: bytes, content: bytes) -> bytes:
    return hashlib.sha256(key + content).digest()


def _evict(shard: Path) -> None:
    """Delete the least recently used files until the shard fits its share."""
    files, room = [], MAX_BYTES // SHARDS
    for path in shard.iterdir():
        with contextlib.suppress(FileNotFoundError):
            files.append((path.stat(), path))
    for status, path in sorted(files, key=lambda each: -each[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
