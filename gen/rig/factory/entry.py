"""What the rig knows of one connector of vLLM's factory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from gen.rig.deployment import Deployment

Config = dict[str, Any]  # as --kv-transfer-config has it
Rows = Literal["all", "few", "fewest"]  # how much of the pairwise cover the default sample runs
Versions = Mapping[str, str]  # by distribution
V1 = "distributed/kv_transfer/kv_connector/v1/"


@dataclass(frozen=True)
class Entry:
    """`adapter` and `stand_ins` are MODULE:NAME, so that the table needs no vLLM."""

    name: str  # in the factory
    exercised: str  # for the manual: what its tests do, or why it has none
    paths: tuple[str, ...]  # of its source, as prefixes within the vllm package
    # Those that the default sample runs, by a label that is unique in the table. It has none if it
    # lacks hardware. Ports and folders are left to the adapter.
    configs: Mapping[str, Config] = field(default_factory=dict)
    has_config: Callable[[str], bool] = lambda _: True  # whether this release has, by the label
    adapter: str | None = None  # a subclass of BuiltIn
    # A function of an ExitStack and a config, which patches what needs a GPU and returns the
    # config. It applies with a user's adapter and in a bundled spec's rig too.
    stand_ins: str | None = None
    spec: str | None = None  # the bundled one whose Transport takes the same options and faults
    child_specs: tuple[str, ...] = ()  # those of the connectors that it holds in that spec's rig
    # Those that are deployed most get all rows: in their spec's rig, if they have one.
    spec_rows: Rows = "few"
    config_rows: Rows = "few"
    shares_calls: bool = False  # with another connector, so its faults need not meet every model
    options: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # the default comes first
    # The calls that can be faulted, each with some of "fails", "raises" and "down".
    calls: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Why it refuses a deployment or documents it as unsupported, if it does.
    unsupported: Callable[[Deployment], str | None] = lambda _: None
    unsupported_with: Callable[[Versions, Deployment], str | None] = lambda *_: None  # only there
    # Which of its configs a user's is like, if they differ in their findings.
    label_of: Callable[[Config], str | None] = lambda _: None
    # The contract's orderings that the sample gives it: on one "engine" or a "pair", and with loads
    # that are "async" or "sync". One that by design only "saves" need not load.
    suits: tuple[str, ...] = ("engine", "async")
    request_params: tuple[Config, ...] = ()  # kv_transfer_params that any client may send it
    packages: tuple[str, ...] = ()  # the distributions that it needs
    # Why these releases of vLLM and those will not do, if they will not.
    mismatch: Callable[[Versions], str | None] = lambda _: None
    libraries: Mapping[str, str] = field(default_factory=dict)  # file name: Debian package
    loopback_only: bool = False  # Its library listens on every interface.
