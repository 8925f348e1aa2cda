"""The functions and decorators that a spec is written with."""

import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Generic, Protocol, TypeVar, cast, overload

from model.lang.declarations import (
    Declaration,
    Fairness,
    Instance,
    Parameter,
    Scenario,
    Spec,
    Touring,
    Use,
    Value,
    format_value,
)
from model.lang.errors import SpecError, UsageError
from model.lang.iterators import shared_name
from model.lang.outcome import NO_DEAD_ACTION, NO_DEADLOCK

T = TypeVar("T")
V = TypeVar("V", bool, int, str)
F = TypeVar("F", bound=Callable[..., Any])
LeadsTo = tuple[bool, bool]

WEAK = Fairness.WEAK
STRONG = Fairness.STRONG

_RUNS_A_SPEC = ("model.lang.reference", "model.compiler")

loading: list[Spec] = []  # No ContextVar, which a thread that the spec starts would not see.
declaring_packages: set[str] = set()  # those whose import has declared something


def _spec() -> Spec:
    """The spec that is loading. A plain `import`, as a debugger does it, gets the defaults."""
    frame = sys._getframe()
    while caller := frame.f_back:  # traceback.walk_stack would work out each line's number.
        frame = caller
        module = frame.f_globals.get("__name__", "")
        if module == "model.lang.loader" and loading:
            break
        if module.startswith(_RUNS_A_SPEC):
            raise SpecError("this is declared too late; declare it while the spec is imported")
        if frame.f_code.co_name == "<module>":
            declaring_packages.add(module.partition(".")[0])
    return loading[-1] if loading else Spec("", {})


def _listed(name: str, values: Iterable[T]) -> tuple[T, ...]:
    """The values of an argument or an option, in an order that is the same in every process."""
    if isinstance(values, Iterator):
        used_up = _spec().used_up
        if any(values is each for each in used_up):
            raise SpecError(f"{name}= is an iterator that has been used up; make it a list")
        if shared := shared_name(values):
            problem = f"{name}= reads {shared}, an iterator that other code reads too"
            raise SpecError(f"{problem}; make it a list")
        used_up.append(values)
    if isinstance(values, set | frozenset):
        return tuple(sorted(values, key=lambda value: (len(str(value)), str(value))))
    return tuple(values)


def param(name: str, default: V, choices: Sequence[V] | None = None, meaning: str = "") -> V:
    """Declare a constant that releases, scenarios and `--set` can change, and get its value."""
    if choices is None:
        if not isinstance(default, bool):
            raise SpecError(f"parameter {name} needs its choices, such as range(1, 4)")
        choices = (False, True)
    valid = choices if isinstance(choices, range) else tuple(choices)
    if default not in valid:
        raise SpecError(f"the default of parameter {name} is not among its choices")
    return cast(V, _resolve(name, Parameter(default, valid, meaning)))


def assumption(name: str, meaning: str) -> bool:
    """Declare a limit on the outside world. It is on unless a finding or `--set` turns it off."""
    return bool(_resolve(name, Parameter(True, (False, True), meaning, is_assumption=True)))


def _resolve(name: str, parameter: Parameter) -> Value:
    spec = _spec()
    if name in spec.parameters:
        raise SpecError(f"parameter {name} is declared twice")
    text = format_value(spec.settings.get(name, parameter.default))
    value: Value | None = text
    if isinstance(parameter.default, bool):
        value = {"true": True, "1": True, "false": False, "0": False}.get(text.lower())
    elif isinstance(parameter.default, int):
        value = int(text) if text.removeprefix("-").isdecimal() else None
    if value is None or value not in parameter.choices:
        raise UsageError(f"{name} cannot be {text!r}; choose from: {parameter.describe_choices()}")
    spec.parameters[name], spec.values[name] = parameter, value
    return value


def release(name: str, /, **switches: Value) -> None:
    """Name the behaviour of one release. The last one declared is the default."""
    if name in (releases := _spec().releases):
        raise SpecError(f"release {name} is declared twice")
    releases[name] = switches


def scenario(
    name: str, meaning: str, releases: Iterable[str] | None = None, /, **settings: Value
) -> None:
    """Name a configuration that the default run explores, on these releases or else on all."""
    only = None if releases is None else _listed("releases", releases)
    if isinstance(releases, str) or only == ():
        raise SpecError(f"scenario {name} takes a list of one release or more")
    declared = Scenario(meaning, settings, only)
    if _spec().scenarios.setdefault(name, declared) != declared:
        raise SpecError(f"scenario {name} is declared twice")


def touring(
    *,
    steps: int = Touring.steps,
    at_least: int = Touring.at_least,
    not_on: Iterable[str] = (),
    also_on: Iterable[str] = (),
    incidental: Iterable[str] = (),
    must_finish: Iterable[str] = (),
) -> None:
    """Set how the tours are chosen."""
    if not all(type(number) is int and number >= 0 for number in (steps, at_least)):
        raise SpecError("steps and at_least are whole numbers")
    lists = {
        "not_on": not_on,
        "also_on": also_on,
        "incidental": incidental,
        "must_finish": must_finish,
    }
    for name, values in lists.items():
        if isinstance(values, str) and values:
            raise SpecError(f"{name}= takes a list")
    spec, chosen = _spec(), Touring(steps, at_least, *itertools.starmap(_listed, lists.items()))
    if spec.touring not in (Touring(), chosen):
        raise SpecError("touring is declared twice; give all its keywords in one call")
    spec.touring = chosen


def view(function: F) -> F:
    """Declare what can be seen of a state from outside. Lockstep compares it with the rig's."""
    _spec().views.append(function)
    return function


def prove(proved: Callable[..., bool], /, **settings: Value) -> None:
    """Have the default run prove an invariant by induction."""
    _spec().proofs.append((proved.__name__, settings))


class Decorator(Protocol):
    """A decorator that is used bare, or with each argument's values: `@invariant(r=REQUESTS)`."""

    @overload
    def __call__(self, function: F, /) -> F: ...
    @overload
    def __call__(self, /, **domains: Any) -> Callable[[F], F]: ...


def _declare(section: str, function: object, domains: dict[str, Any], options: Any) -> None:
    if not inspect.isfunction(function):
        raise SpecError("this decorates a function; its options go by name, as in `fairness=WEAK`")
    spec, name = _spec(), function.__name__
    # Results go by name, so a second use of one would hide the first one's verdict.
    if name in (NO_DEADLOCK, NO_DEAD_ACTION):
        raise SpecError(f"{name} is the name of a built-in check; choose another")
    for each in spec.declarations:
        if each.name == name and (each.section == section or each.function is not function):
            raise SpecError(f"{name} is declared twice")
    empty = next((argument for argument, values in domains.items() if not values), None)
    spec.declarations.append(Declaration(section, function, empty))
    getattr(spec, section).extend(
        Instance(function, dict(zip(domains, values, strict=True)), **options)
        for values in itertools.product(*domains.values())
    )


def _decorator(section: str, *options: str) -> Decorator:
    def decorator(*function: Any, **domains: Any) -> Any:
        chosen = {option: domains.pop(option) for option in options if option in domains}
        if not isinstance(chosen.get("fairness"), Fairness | None):
            raise SpecError("fairness is WEAK, STRONG or None")
        if "unfair" in chosen:
            chosen["unfair"] = tuple(each.__name__ for each in _listed("unfair", chosen["unfair"]))

        growable = {k: (v, len(v)) for k, v in domains.items() if isinstance(v, list | set | dict)}
        for name, values in domains.items():
            if not isinstance(values, Iterable):
                also = f"; the options here are: {', '.join(options)}" if options else ""
                raise SpecError(f"{name}= takes the values of an argument, such as range(2){also}")
            domains[name] = _listed(name, values)

        def declare(function: F) -> F:
            _declare(section, function, domains, chosen)
            use.is_applied = True
            return function

        caller = sys._getframe(1)
        use = Use(f"{caller.f_code.co_filename}:{caller.f_lineno}", weakref.ref(declare), growable)
        _spec().uses.append(use)
        return declare(*function) if function else declare

    return cast(Decorator, decorator)


initial = _decorator("initials")
action = _decorator("actions", "fairness")
invariant = _decorator("invariants")
lemma = _decorator("lemmas")
liveness = _decorator("liveness", "unfair")
sometimes = _decorator("witnesses")
terminal = _decorator("terminals")


def leads_to(trigger: bool, goal: bool) -> LeadsTo:
    """Whenever `trigger` is true, `goal` is true then or later."""
    return trigger, goal


class Disabled(BaseException):
    """The action cannot be taken in this state."""


def require(condition: object) -> None:
    """Guard an action. If the condition is false, nothing that the action did has happened."""
    if callable(condition) or isinstance(condition, Iterator):
        raise SpecError("this is always true; is a call, any() or all() missing?")
    if not condition:
        if loading:
            raise SpecError("only an action may require or choose")
        raise Disabled


class Choices(Generic[T]):
    """Runs a function once for each way that its calls of `choose` can go."""

    def __init__(self, run: Callable[[], T]) -> None:
        self._run = run
        self._picks: list[int] = []
        self._sizes: list[int] = []

    def pick(self, size: int) -> int:
        if len(self._picks) == len(self._sizes):
            self._picks.append(0)
        self._sizes.append(size)
        return self._picks[len(self._sizes) - 1]

    def __iter__(self) -> Iterator[T]:
        while True:
            self._sizes = []
            token = choosing.set(self)
            try:
                outcome = self._run()
            finally:
                choosing.reset(token)
            yield outcome
            while self._picks and self._picks[-1] + 1 == self._sizes[len(self._picks) - 1]:
                self._picks.pop()
            if not self._picks:
                return
            self._picks[-1] += 1


choosing: ContextVar[Choices[Any]] = ContextVar("choosing")


def choose(options: Iterable[T]) -> T:
    """Take any one of the options. The checker tries them all."""
    if not choosing.get(None):
        raise SpecError("only an action may require or choose")
    items = list(options)
    require(items)
    return items[choosing.get().pick(len(items))]
