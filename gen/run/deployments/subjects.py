"""What is tried under deployments: a bundled spec's rig, or a connector under the contract."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from gen.rig import contract, factory, loading
from gen.rig.contract import target as targets
from gen.rig.contract.target import Target
from gen.rig.deployment import CHOICES, Deployment
from gen.rig.factory.entry import Entry, Rows
from gen.run import findings, requirements
from gen.run.deployments.orderings import Ordering
from gen.run.deployments.space import OPTION, Choices, Space
from gen.run.findings import DeploymentFinding
from gen.run.releases import Connector, table

SINCE = "0.35.0"
_WITH_VLLM = {"vllm", "nixl", "mooncake-transfer-engine-non-cuda"}


@dataclass(frozen=True)
class Subject:
    name: str  # in a test's id
    connector: str  # the spec whose orderings it takes
    release: str
    space: Space
    target: Target | None = None  # if that spec is the contract
    aliases: tuple[str, ...] = ()  # for --kv-connector; a config's label comes first
    rows: Rows = "few"
    is_users: bool = False  # The command line names it.
    served: bool = False  # It also gives the engines' settings.
    may_refuse: bool = False  # Nothing says which deployments it supports.
    refused: dict[tuple[str, Any], str] = field(default_factory=dict)  # choices, each with why
    suits: tuple[str, ...] = ("engine", "pair", "async", "sync")  # of the contract's tests

    @functools.cached_property
    def findings(self) -> list[DeploymentFinding]:
        """Those that only a deployment shows."""
        config = self.target.config if self.target else None
        return findings.found(self.aliases[0], self.release, config)

    @property
    def entries(self) -> list[Entry]:
        """Of the connectors in it."""
        if self.target:
            return [*factory.entries_of(self.target.config)]
        return findings.entries_of_spec(self.connector)

    @property
    def specs(self) -> list[str]:
        """Those whose findings it can meet: a MultiConnector meets its children's too."""
        children = () if self.target else (each.spec for each in self.entries if each.spec)
        return list(dict.fromkeys([self.connector, *children]))

    @property
    def parts(self) -> list[Entry | Connector]:
        """Those that say which packages it needs, and whether a namespace."""
        return [*self.entries] if self.target else [table().connectors[self.connector]]

    @functools.cached_property
    def runs_in_make_test(self) -> bool:
        """Whether it needs only packages that come with kvspec[vllm]."""
        return all({*e.packages} <= _WITH_VLLM for e in self.parts)

    @property
    def shares_calls(self) -> bool:
        """With a spec whose faults meet every model."""
        own = (each for each in self.entries if each.spec == self.connector)
        return any(each.shares_calls for each in own)

    @property
    def has_a_store(self) -> bool:
        """Whether a spec's rig has a connector that loads what its own engine stored."""
        return not self.target and any("engine" in each.suits for each in self.entries)

    @functools.cached_property
    def is_outside(self) -> bool:
        """Then its P and D get one block size and rank count, and n = 1.

        An engine cannot refuse those as it starts, and with n = 2 the API server passes on only
        one sample's kv_transfer_params.
        """
        return bool(self.target and not factory.entry_of(self.target.config))

    def what_is_missing(self) -> str | None:
        return requirements.what_is_missing(self.parts)

    @property
    def runs_in_matrix(self) -> bool:
        """Whether the packages that its release pins will do."""
        versions = table().releases[self.release].versions
        return not any(each.mismatch(versions) for each in self.entries)

    def load(self) -> Callable[[], Any]:
        """Imports vLLM, and returns what makes a new cluster. Raises RigError if it cannot."""
        if self.target:
            return loading.load(self.connector, self.target)
        return loading.load_once(self.connector)

    def space_for(self, layouts: set[bool]) -> Space:
        """Without the choices that make no difference to these layouts, or that they cannot have.

        A layout is whether there are a P and a D. One engine takes only the first of two values.
        """
        choices = dict(self.space.choices)
        if layouts == {False} or (self.is_outside and not self.served):
            for name in ("block_size", "tensor_parallel_size"):
                choices[name] = tuple(dict.fromkeys((first, first) for first, _ in choices[name]))
        if layouts == {True} and self.is_outside:
            choices["n"] = (1,)
        return replace(self.space, choices=choices)

    def takes(self, ordering: Ordering) -> bool:
        if not self.target:
            return True
        engines = "pair" if ordering.is_pair else "engine"
        loads = ordering.settings["loads"]
        is_both = self.target.config.get("kv_role") == "kv_both"
        # Only an asynchronous load can be failed by the steps of one, and likewise the other.
        is_alike = loads in self.suits or (loads == "async" and "fails" not in ordering.kinds)
        return is_alike and (engines in self.suits if is_both else ordering.is_pair)


def has_deployments(release: str) -> bool:
    """Ascend's rig lays out its own KV cache, for one rank of the usual model."""
    known, versions = list(table().releases), table().releases[release].versions
    return "vllm-ascend" not in versions and known.index(versions["vllm"]) >= known.index(SINCE)


def built_in(release: str, timeout: float = targets.DEFAULT_TIMEOUT_SECONDS) -> list[Subject]:
    """The release's bundled specs, and then the configs of vLLM's factory."""
    if not has_deployments(release):
        return []
    names = [each.name for each in table().releases[release].connectors]
    found = [of_spec(name, release) for name in names]
    return found + (of_factory(release, timeout) if contract.NAME in names else [])


def of_spec(name: str, release: str) -> Subject:
    if name == contract.NAME:
        return of_tutorial(Target(targets.TUTORIAL, targets.TUTORIAL_ADAPTER), release)
    entries = [each for each in factory.table().values() if each.spec == name]
    with_children = findings.entries_of_spec(name)
    space = replace(_space(with_children, release), choices=_space(entries, release).choices)
    rows = entries[0].spec_rows if entries else "few"
    return Subject(name, name, release, space, None, (name,), rows)


def of_tutorial(target: Target, release: str) -> Subject:
    space = _of_tutorial(_space([], release))
    return Subject(contract.NAME, contract.NAME, release, space, target, (contract.NAME,), "fewest")


def of_factory(release: str, timeout: float = targets.DEFAULT_TIMEOUT_SECONDS) -> list[Subject]:
    found = []
    for label, target in targets.ordinary(timeout).items():
        entries = list(factory.entries_of(target.config))
        entry = next((each for each in entries if label in each.configs), None)
        is_known = all(map(factory.entry_of, factory.children_of(target.config)))
        space = _space(entries, release)
        found.append(
            Subject(
                ":".join(dict.fromkeys([target.name, label])),
                contract.NAME,
                release,
                space if is_known else _of_tutorial(space),
                target,
                (label, target.name, *([entry.spec] if entry and entry.spec else [])),
                entry.config_rows if entry else "few",
                may_refuse=not entry,
                suits=_suits(entries),
            )
        )
    return found


def of_user(target: Target, release: str, served: Choices | None = None) -> Subject:
    """The config's options stay as they are, and faults need the table's own adapter.

    `served` has the choices that their arguments to `vllm serve` leave.
    """
    entries = list(factory.entries_of(target.config))
    is_known = bool(entries) and all(map(factory.entry_of, factory.children_of(target.config)))
    space = _space(entries, release)
    choices = {
        name: (target.config[name],) if name in target.config else each
        for name, each in space.choices.items()
        if not name.startswith(OPTION)
    }
    faults = {} if target.adapter else space.faults
    return Subject(
        target.name,
        contract.NAME,
        release,
        replace(space, choices={**choices, **(served or {})}, faults=faults),
        target,
        (contract.NAME,),
        rows="all",
        is_users=True,
        served=bool(served),
        may_refuse=True,  # Even one that the table has may, with this config.
        suits=_suits(entries if is_known else []),
    )


def _space(entries: list[Entry], release: str) -> Space:
    versions = table().releases[release].versions

    def unsupported(deployment: Deployment) -> str | None:
        why = (
            e.unsupported(deployment) or e.unsupported_with(versions, deployment) for e in entries
        )
        return next(filter(None, why), None)

    options: Choices = {OPTION + k: choices for e in entries for k, choices in e.options.items()}
    choices = {name: each for name, each in CHOICES.items() if entries or name != "small_tier"}
    if versions["vllm"] == SINCE:  # Checksums came with the next one.
        choices["enable_kv_checksum"] = (False,)
    faults = {call: ways for each in entries for call, ways in each.calls.items()}
    return Space({**choices, **options}, faults, unsupported)


def _of_tutorial(space: Space) -> Space:
    """For the tutorial's connector, alone or as a child."""

    def unsupported(deployment: Deployment) -> str | None:
        if deployment.model == "mamba":
            return "it has one cache group"
        has_ranks = max(deployment.tensor_parallel_size) > 1
        return "it has one rank" if has_ranks else space.unsupported(deployment)

    return replace(space, unsupported=unsupported)


def _suits(entries: list[Entry]) -> tuple[str, ...]:
    return tuple({word for each in entries for word in each.suits}) or Subject.suits
