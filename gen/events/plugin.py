"""Puts the observer on each scheduler and worker that this process builds from now on."""

import atexit
import functools
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gen.events.hooks import Tap
from gen.events.log import DEFAULT_BYTES, Log, logger, raw_clock
from gen.events.scheduler import watch_scheduler
from gen.events.worker import watch_worker

LIMIT = "KVSPEC_OBSERVE_MB"
_FACTORY = "vllm.distributed.kv_transfer.kv_connector.factory"


def install(folder: str) -> None:
    scheduler = importlib.import_module("vllm.v1.core.sched.scheduler").Scheduler
    factory = importlib.import_module(_FACTORY).KVConnectorFactory
    if vars(scheduler).get("_kvspec_observes"):  # A forked process inherits it.
        return
    scheduler._kvspec_observes = True
    observe = functools.partial(_observe, Path(folder).expanduser().absolute(), _most_bytes())
    initialize = scheduler.__init__
    name = "create_connector_v1" if hasattr(factory, "create_connector_v1") else "create_connector"
    create, depth = getattr(factory, name), 0

    @functools.wraps(initialize)
    def initialize_observed(self: Any, *args: Any, **keywords: Any) -> None:
        initialize(self, *args, **keywords)
        if getattr(self, "connector", None) is not None:
            observe("scheduler", lambda tap: watch_scheduler(self, tap))

    @functools.wraps(create)
    def create_observed(*args: Any, **keywords: Any) -> Any:
        nonlocal depth
        depth += 1  # A MultiConnector may make its children this way too.
        try:
            connector = create(*args, **keywords)
        finally:
            depth -= 1
        given = [*args, *keywords.values()]
        if not depth and any(getattr(each, "name", None) == "WORKER" for each in given):
            config = next((each for each in given if hasattr(each, "kv_transfer_config")), None)
            observe("worker", lambda tap: watch_worker(connector, tap, _rank(config), config))
        return connector

    scheduler.__init__ = initialize_observed
    setattr(factory, name, staticmethod(create_observed))


def _observe(folder: Path, most_bytes: int, half: str, begin: Callable[[Tap], None]) -> None:
    log = None
    try:
        log = Log(folder, half, most_bytes)
        atexit.register(log.close)
        begin(Tap(log.put, raw_clock, on_error=log.lose, keeps_repeats=False))
        logger.info("kvspec's observer records this %s in %s", half, folder)
    except Exception as error:
        if log:  # With half of its hooks it would leave events out, and no gap.
            log.close()
        logger.warning("kvspec's observer cannot record this %s: %r", half, error)


def _rank(config: Any) -> int:
    world = getattr(sys.modules.get("vllm.distributed.parallel_state"), "_WORLD", None)
    return int(getattr(world, "rank", None) or getattr(config.parallel_config, "rank", 0))


def _most_bytes() -> int:
    text = os.environ.get(LIMIT, "").strip()
    if text.isdecimal() and int(text):
        return int(text) * 2**20
    if text:
        message = "%s must be a whole number from 1 up, not %r: kvspec's observer uses %d"
        logger.warning(message, LIMIT, text, DEFAULT_BYTES // 2**20)
    return DEFAULT_BYTES
