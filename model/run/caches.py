"""Where kvspec keeps what it can make again."""

import contextlib
import hashlib
import os
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from model.lang.errors import UsageError

MAX_BYTES = 256 * 2**20  # for each folder of `cached`
SHARDS = 64  # Each has its share of the room, so that making room reads one small folder.
_DIGEST = hashlib.sha256().digest_size


def home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "kvspec"


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn a failure to write to this folder of the cache into a message that says what to do."""
    try:
        yield
    except OSError as error:
        problem = f"cannot write to {folder}: {error.strerror}"
        raise UsageError(f"{problem}; set XDG_CACHE_HOME") from None


def digest_of(files: Iterable[Path]) -> str:
    """Of their names and texts. An editor's lock file is a link to nowhere, and does not count."""
    texts = (path.name.encode() + path.read_bytes() for path in sorted(files) if path.is_file())
    return hashlib.sha256(b"\0".join(texts)).hexdigest()


def cached(inputs: str, make: Callable[[], bytes], folder: str) -> bytes:
    """Return `make()`, from the cache if it has these inputs. An unusable cache only costs time.

    An entry starts with a digest of its key and its content, so a damaged one is a miss. So is
    one in another format, which is part of the key.
    """
    key = hashlib.sha256(f"zlib {inputs}".encode()).digest()
    path = home() / folder / f"{key[0] % SHARDS:02}" / key.hex()
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST] == _checksum(key, entry[_DIGEST:]):
            with contextlib.suppress(OSError):
                os.utime(path)
            return zlib.decompress(entry[_DIGEST:])
    content = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(uuid.uuid4().hex)
        packed = zlib.compress(content, 1)
        staged.write_bytes(_checksum(key, packed) + packed)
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
