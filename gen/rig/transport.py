"""What a connector adds to the cluster."""

from __future__ import annotations

import abc
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar

from gen.rig.engine import Engine
from gen.rig.journal import View
from gen.rig.settling import Settler
from gen.rig.setup import Setup
from gen.rig.store import Store
from gen.rig.vllm.engine_core import EngineSettings
from gen.rig.windows import Windows

if TYPE_CHECKING:
    from gen.rig.cluster import Cluster
    from gen.rig.follow_ups import Client


class Transport(Store, abc.ABC):
    """Configures one connector, and holds back what it sends until a test lets that go.

    A connector's package names its subclass TRANSPORT. The cluster offers the subclass's `@step`
    methods and attributes as its own. An attribute that has steps, such as `network`, must be
    annotated in the class, since gen/rig/steps.py finds them in the source.
    """

    name = "cluster"  # as its steps appear in the journal
    engine_names: ClassVar[tuple[str, ...]] = ("engine",)  # those that `deploy` may give
    windows: Windows = MappingProxyType({})
    settler: ClassVar[type[Settler]] = Settler
    lease_seconds: float = 0  # the protocol's timeout, if it has one

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.journal = cluster, cluster.journal

    # Starting. These are called in this order, the last two for each engine.

    @abc.abstractmethod
    def deploy(self) -> Setup:
        """Set up what the engines will connect to. Its keywords are those of `cluster.start`."""

    @abc.abstractmethod
    def configure(self, name: str, settings: EngineSettings) -> EngineSettings:
        """Add the connector to the settings of the next engine, which has a role and ports."""

    def attach(self, engine: Engine) -> None:
        """Called once the engine has been built."""

    # Running.

    @abc.abstractmethod
    def release_everything(self) -> None:
        """Let all that is held back happen, and return once it has."""

    def progress(self) -> int:
        """How many transfers have ended, if the end of one can start the next."""
        return 0

    def held_up(self) -> set[str]:
        """The names of the requests that have a deadline, and wait for what it holds back."""
        return set()

    def queued_behind(self, others: set[str]) -> set[str]:
        """Those that wait for something scarce in the connector, which one of the others has."""
        return set()

    def before_abort(self, name: str) -> None:
        """Called as a client leaves, before any engine has heard of it."""

    def move_clock(self, seconds: float) -> None:
        self.cluster.clock.now += seconds

    def view(self) -> View:
        """Its entries of `cluster.view()`."""
        return {}

    # Judging.

    def follow_up(self, client: Client) -> None:
        """Send the requests that only this connector gets, after a deployment's other ones."""

    def check_alive(self) -> None:
        """Raise RigError if a server has died: what follows from that is no finding."""

    def leaks(self) -> list[tuple[str, str]]:
        """What it still holds for the test's requests, as components and details."""
        return []
