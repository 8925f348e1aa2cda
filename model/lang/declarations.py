"""What a spec declares while it loads."""

import enum
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from model.lang.records import RecordShape

Value = bool | int | str
Settings = Mapping[str, Value]
View = Mapping[str, Value | list[str]]


def format_value(value: Value) -> str:
    """A parameter's value as `--set` takes it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


class Fairness(enum.Enum):
    WEAK = enum.auto()
    STRONG = enum.auto()


@dataclass(frozen=True)
class Parameter:
    default: Value
    choices: range | tuple[Value, ...]
    meaning: str
    is_assumption: bool = False

    def describe_choices(self) -> str:
        if isinstance(self.choices, range) and self.choices.step == 1:
            return f"{self.choices.start}..{self.choices.stop - 1}"
        return ", ".join(map(format_value, self.choices))


@dataclass(frozen=True, eq=False)
class Instance:
    """A decorated function with one value for each of its arguments."""

    function: Callable[..., Any]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    fairness: Fairness | None = None  # of an action
    unfair: tuple[str, ...] = ()  # the actions that a liveness property does not count on

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def place(self) -> str:
        return f"{self.function.__code__.co_filename}:{self.function.__code__.co_firstlineno}"

    @property
    def label(self) -> str:
        return self._with(list(self.arguments.values()))

    @property
    def family(self) -> str:
        """The label without its integer arguments, so that all requests share one family."""
        return self._with([value for value in self.arguments.values() if type(value) is not int])

    def _with(self, arguments: list[Any]) -> str:
        values = (v.name if isinstance(v, enum.Enum) else str(v) for v in arguments)
        return f"{self.name}({', '.join(values)})" if arguments else self.name

    def counts_on(self, action: "Instance") -> Fairness | None:
        """The fairness of an action, as far as this liveness property is concerned."""
        return None if action.name in self.unfair else action.fairness


@dataclass(frozen=True)
class Declaration:
    """One use of a decorator such as `@action`."""

    section: str  # the list of a Spec that has its instances
    function: FunctionType
    empty: str | None  # an argument that has no values, so that there is no instance

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def place(self) -> str:
        return Instance(self.function).place


@dataclass
class Use:
    """A call such as `action(r=REQUESTS)`, which makes a decorator."""

    place: str
    decorator: Callable[[], object]  # a weak reference
    growable: Mapping[str, tuple[Sized, int]]  # the arguments' lists and sets, with their lengths
    is_applied: bool = False


@dataclass(frozen=True)
class Scenario:
    meaning: str
    settings: Settings
    releases: tuple[str, ...] | None = None  # None is all of them

    def runs_on(self, release: str | None) -> bool:
        return self.releases is None or release in self.releases


@dataclass(frozen=True)
class Touring:
    steps: int = 40
    at_least: int = 3
    not_on: tuple[str, ...] = ()
    also_on: tuple[str, ...] = ()
    incidental: tuple[str, ...] = ()
    must_finish: tuple[str, ...] = ()


@dataclass(eq=False)
class Spec:
    """One spec, with every parameter fixed."""

    name: str
    settings: Settings
    state: RecordShape = field(init=False)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    values: dict[str, Value] = field(default_factory=dict)
    releases: dict[str, Settings] = field(default_factory=dict)
    scenarios: dict[str, Scenario] = field(default_factory=dict)
    proofs: list[tuple[str, Settings]] = field(default_factory=list)
    initials: list[Instance] = field(default_factory=list)
    actions: list[Instance] = field(default_factory=list)
    invariants: list[Instance] = field(default_factory=list)
    lemmas: list[Instance] = field(default_factory=list)
    liveness: list[Instance] = field(default_factory=list)
    witnesses: list[Instance] = field(default_factory=list)
    terminals: list[Instance] = field(default_factory=list)
    views: list[Callable[[Any], View]] = field(default_factory=list)
    touring: Touring = field(default_factory=Touring)
    declarations: list[Declaration] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    used_up: list[object] = field(default_factory=list)  # iterators that declarations have read

    @property
    def without_instances(self) -> dict[str, Declaration]:
        return {each.name: each for each in self.declarations if each.empty}

    @property
    def properties(self) -> list[str]:
        return names(self.invariants + self.liveness)

    def has(self, release: str | None, scenario: str | None) -> bool:
        """Whether what a trace or a tour was saved from is still declared."""
        return release in (self.releases or [None]) and scenario in (None, *self.scenarios)

    def settings_for(self, release: str | None, scenario: str | None) -> dict[str, Value]:
        """What a release and a scenario set. One that the spec does not have sets nothing."""
        sizes = self.scenarios[scenario].settings if scenario in self.scenarios else {}
        return {**self.releases.get(release or "", {}), **sizes}

    def overrides(self, values: Settings, release: str | None, scenario: str | None) -> Settings:
        """The values that only `--set` gives on this release and in this scenario."""
        usual = {name: parameter.default for name, parameter in self.parameters.items()}
        usual |= self.settings_for(release, scenario)
        return {name: value for name, value in values.items() if usual.get(name) != value}

    def toured_on(self, scenario: str | None) -> list[str]:
        return [
            release
            for release in self.releases
            if release not in self.touring.not_on
            and (not scenario or self.scenarios[scenario].runs_on(release))
        ]

    def as_released(self, release: str, scenario: str | None, more: Settings) -> Settings:
        """A scenario's settings on a release, less any switch that differs from that release's."""
        wanted = {**(self.scenarios[scenario].settings if scenario else {}), **more}
        switches = {name for each in self.releases.values() for name in each}
        return dict(self.releases[release]) | {
            name: value
            for name, value in wanted.items()
            if name not in switches or self.parameters[name].is_assumption
        }


def names(instances: list[Instance]) -> list[str]:
    return list(dict.fromkeys(instance.name for instance in instances))
