"""Starts the connector before any test, so that bad input gets one message."""

import contextlib
import importlib
import json
from collections.abc import Iterator

from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

from gen.rig import causes, factory, isolation
from gen.rig.cluster import Cluster
from gen.rig.contract import clocks, complaints
from gen.rig.contract.target import Target
from gen.rig.contract.transport import AnyConnector
from gen.rig.contract.watchdog import Hang
from gen.rig.errors import RigError

_MARGIN = 2  # A test may be quicker than the first try was, and its store slower.


def check(target: Target) -> None:
    """Raises RigError if it cannot start. It is tried only once, whatever came of that."""
    if target.habits.start_error is None:
        try:
            _try(target)
            target.habits.start_error = ""
        except RigError as error:
            target.habits.start_error = str(error)
            raise
    if target.habits.start_error:
        raise RigError(target.habits.start_error)


def _try(target: Target) -> None:
    with _explained("vLLM refuses --kv-transfer-config"):
        config = KVTransferConfig(**target.config)
    with clocks.movable(), target.watchdog.watching():
        _import(target, config)
    with _explained(f"{target.name} cannot start"), _cluster(target) as cluster:
        cluster.start(pair=config.kv_role != "kv_both")
    if config.kv_role == "kv_both":
        with contextlib.suppress(Exception, SystemExit, Hang, RigError):  # The tests will say.
            _find_habits(target)


def _import(target: Target, config: KVTransferConfig) -> None:
    if module := config.kv_connector_module_path:
        with (
            _explained(f"kv_connector_module_path {module!r} cannot be imported"),
            target.watchdog.starting("the import"),
        ):
            importlib.import_module(module)
    elif target.name not in (known := sorted(KVConnectorFactory._registry)):
        raise RigError(
            f"unknown connector {target.name!r}; give its kv_connector_module_path,"
            f" or choose from: {', '.join(known)}"
        )
    is_everywhere = any(each.loopback_only for each in factory.entries_of(target.config))
    if is_everywhere or '"Mooncake' in json.dumps(target.config):
        isolation.require_only_loopback()
    with _explained(f"{target.name} cannot be loaded"), target.watchdog.starting("the import"):
        KVConnectorFactory.get_connector_class(config)


def _find_habits(target: Target) -> None:
    """Try first what costs no time. A connector that never loads is left with the defaults."""
    habits = target.habits
    for habits.needs_prefix_caching, seconds in (
        (False, 0),
        (True, 0),
        (False, target.timeout / 3),
    ):
        try:
            if (waited := _seconds_until_a_hit(target, seconds)) is not None:
                habits.store_seconds = waited
                return
        except (Exception, SystemExit):  # It may refuse prefix caching.
            continue


def _seconds_until_a_hit(target: Target, at_most: float) -> float | None:
    with _cluster(target) as cluster:
        cluster.start()
        cluster.warm_up("a")
        began, pause, name = clocks.monotonic(), 0.0, "a"
        while True:
            waited = clocks.monotonic() - began
            cluster.router.submit(name, prompt="a")
            cluster.run_to_rest()
            if cluster.calls_of(name).loads:
                return _MARGIN * waited if pause else 0
            if cluster.journal.violations or target.patience.has_run_out:
                return 0
            if waited >= at_most:
                return None
            clocks.sleep(pause := min(2 * pause or 0.02, at_most - waited))
            cluster.overwrite_free_blocks()
            name += "a"


@contextlib.contextmanager
def _cluster(target: Target) -> Iterator[Cluster]:
    """What goes wrong as it shuts down is left for the tests to report."""
    cluster = Cluster(AnyConnector, target)
    try:
        yield cluster
    finally:
        with contextlib.suppress(Exception, Hang):
            cluster.close()


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    with complaints.listening() as heard:
        try:
            yield
        except (Exception, SystemExit, Hang) as error:
            cause = str(error) if isinstance(error, Hang) else causes.describe(error)
            told = [each for each in heard.values() if str(error) not in each]
            raise RigError(" ".join("; ".join([f"{what}: {cause}", *told]).split())) from None
