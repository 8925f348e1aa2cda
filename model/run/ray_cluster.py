"""Runs tasks on a Ray cluster that is already up.

The checker's source and the specs' travel with the run, so a node needs only their dependencies.
A spec cannot be pickled: a worker loads it again, from its copy.
"""

import contextlib
import importlib
import io
import logging
import os
import pickle
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, TypeVar

from model.lang import loader
from model.lang.declarations import Spec
from model.lang.errors import UsageError
from model.run import pool

T = TypeVar("T")
CONNECT_SECONDS = 10
Folders = dict[str, Path]  # by the name of each one's copy


def run_tasks(tasks: Sequence[pool.Task[T]], address: str, at_once: int | None) -> list[T]:
    """As `pool.run_tasks`. Each task's `run` must be fit for pickling, but for its specs."""
    try:
        ray = importlib.import_module("ray")
    except ImportError:
        raise UsageError("--ray needs the ray extra: pip install 'kvspec[ray]'") from None
    folders = {"model": Path(__file__).parents[1], loader.PACKAGE: loader.spec_folder()}
    files = {name: {*at.rglob("*.py"), *at.rglob("*.toml")} for name, at in folders.items()}
    for number, (source, read) in enumerate(loader.files_read.items()):
        if not source.is_bundled:  # Its folder may hold much else, which stays here.
            folders[f"own-{number}"], files[f"own-{number}"] = source.folder, read
    with tempfile.TemporaryDirectory() as staging:
        for name, folder in folders.items():
            for file in (each for each in files[name] if each.is_relative_to(folder)):
                copy = Path(staging, name, file.relative_to(folder))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        with _connected(ray, address, staging):
            return _Cluster(ray, folders, tasks, at_once or len(tasks)).run()


@contextlib.contextmanager
def _connected(ray: Any, address: str, files: str) -> Iterator[None]:
    # Given anything else, Ray would start a cluster.
    match = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if not match or int(match[2]) >= 2**16:
        raise UsageError(f"--ray takes the HOST:PORT of a cluster's head, not {address!r}")
    try:
        _check_port(match[1], int(match[2]))
        ray.init(
            address,
            runtime_env={"working_dir": files},
            log_to_driver=False,
            logging_level=logging.CRITICAL,
        )
    except (OSError, RuntimeError, UnicodeError, ray.exceptions.RayError) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise UsageError(f"cannot join a Ray cluster at {address}: {cause}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _check_port(host: str, port: int) -> None:
    """Fail unless Ray answers there. Its client would wait for ever at any other port."""
    with socket.create_connection((host, port), CONNECT_SECONDS) as connection:
        if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
            connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            # gRPC begins with its settings.
            if connection.recv(4, socket.MSG_WAITALL)[3:] != b"\x04":
                raise ConnectionError("that is not the port of `ray start --head`")


class _Cluster(pool.Pool[T]):
    def __init__(
        self, ray: Any, folders: Folders, tasks: Sequence[pool.Task[T]], size: int
    ) -> None:
        super().__init__(tasks, size)
        self._ray, self._folders = ray, folders
        # A check that has exhausted one worker's memory would exhaust the next one's.
        self._remote = ray.remote(num_cpus=1, max_retries=0)(_work)
        self._running: dict[Any, int] = {}

    def start(self, number: int, needed: list[T]) -> None:
        payload = _dumps((self.tasks[number].run, needed), self._folders)
        self._running[self._remote.remote(payload, list(self._folders))] = number

    def finish(self) -> Iterator[tuple[int, T | Exception]]:
        errors = self._ray.exceptions
        (ready,), _ = self._ray.wait(list(self._running))
        number = self._running.pop(ready)
        try:
            result = _loads(self._ray.get(ready), self._folders)
        except (errors.RayTaskError, errors.RuntimeEnvSetupError) as error:
            cause = str(error).strip().splitlines()[-1]
            result = UsageError(f"a worker of the Ray cluster cannot run kvspec: {cause}")
        except errors.RayError as error:
            result = self.tasks[number].if_killed(f"Ray lost its worker ({type(error).__name__})")
        yield number, result


def _work(payload: bytes, names: list[str]) -> bytes:
    folders = {name: Path(__file__).parents[2] / name for name in names}
    run, needed = _loads(payload, folders)
    return _dumps(pool.attempt(run, needed), folders)


def _dumps(value: object, folders: Folders) -> bytes:
    """Pickle specs by their source, and paths by their folder, which differs on each machine."""
    innermost_first = sorted(folders.items(), key=lambda item: -len(item[1].parts))

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            if isinstance(part, Spec):
                return loader.sources[part], dict(part.settings)
            if isinstance(part, str | PurePath):
                text = f"{part}{os.sep}" if isinstance(part, PurePath) else part
                for name, folder in innermost_first:
                    if (prefix := f"{folder}{os.sep}") in text:
                        return name, text.split(prefix), isinstance(part, str)
            return None

    Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def _loads(data: bytes, folders: Folders) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Any:
            if isinstance(key[0], loader.Source):
                return loader.load(*key)
            name, pieces, is_text = key
            text = f"{folders[name]}{os.sep}".join(pieces)
            return text if is_text else Path(text)

    return Unpickler(io.BytesIO(data)).load()
