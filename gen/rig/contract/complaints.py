"""Keeps the errors that never reach the engine: those in threads, in futures and in the log."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from unittest import mock

from gen.rig import causes

_MOST = 100


@contextlib.contextmanager
def listening() -> Iterator[dict[str, str]]:
    """Gives the first complaint from each place, by that place."""
    heard: dict[str, str] = {}
    excepthook, set_exception = threading.excepthook, Future.set_exception
    new_record = logging.getLogRecordFactory()

    def hear(who: str, error: BaseException | None) -> None:
        if error and len(heard) < _MOST:
            place = f"{type(error).__name__} {causes.own_line(error)}"
            heard.setdefault(place, f"{who} {causes.describe(error)}")

    def thread_died(arguments: Any) -> None:
        hear("a thread died of", arguments.exc_value)
        excepthook(arguments)

    def job_failed(future: Future[Any], error: BaseException | None) -> None:
        hear("a job raised", error)
        set_exception(future, error)

    def logged(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = new_record(*arguments, **keywords)
        place = f"{Path(record.pathname).name}:{record.lineno}"
        if record.levelno >= logging.WARNING and _is_the_connectors(record):
            with contextlib.suppress(Exception):  # Its arguments may not fit, which logging bears.
                text = f"it logged, at {place}: {' '.join(record.getMessage().split())}"
                error = record.exc_info and record.exc_info[1]
                heard.setdefault(place, f"{text}; {causes.describe(error)}" if error else text)
        return record

    logging.setLogRecordFactory(logged)
    try:
        with (
            mock.patch.object(threading, "excepthook", thread_died),
            mock.patch.object(Future, "set_exception", job_failed),
        ):
            yield heard
    finally:
        logging.setLogRecordFactory(new_record)


def _is_the_connectors(record: logging.LogRecord) -> bool:
    """The base class warns of its own API, and vLLM of the rig's platform."""
    frames = causes.stack(logging.currentframe())
    return record.name != causes.BASE_MODULE and bool(causes.own_frames(frames))
