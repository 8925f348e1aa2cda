"""All that a citation says, as plain text that each format still has to escape."""

import inspect
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from model.glossary import Block, Glossary
from model.lang import loader
from model.lang.declarations import format_value
from model.lang.outcome import NO_DEADLOCK
from model.run.catalogue import Finding
from model.traces import story
from model.traces.citation.annotation import annotated
from model.traces.citation.context import Context, context_of
from model.traces.itf import Trace

T = TypeVar("T")


@dataclass(frozen=True)
class Event:
    """One sentence: an arrow of the diagram, or a note."""

    number: int  # of its line, which is what a reader calls a step
    step: int  # its index in the trace
    second: int
    actor: str
    text: str
    by: str
    to: str | None
    function: str | None  # as module:Class.method
    breaks: Sequence[str]
    repeats: bool

    @property
    def label(self) -> str:
        """Its text in a diagram, with the actor in front if the participant does not show who."""
        is_clear = self.by.startswith(self.actor) or self.by in self.text.split()
        return self.text if is_clear else f"{self.actor} {self.text}"

    @property
    def short_function(self) -> str | None:
        return self.function and self.function.rpartition(":")[2]


@dataclass(frozen=True)
class Item:
    """A name, such as a property's or a setting's, and what it means. Either may be empty."""

    name: str
    meaning: str = ""


@dataclass(frozen=True)
class Citation:
    trace: Trace
    summary: str
    facts: dict[str, list[Item]]  # by their heading
    upstream: str | None  # a link
    events: list[Event]
    participants: list[str]
    ending: str | None
    named_for: str | None  # the release whose functions the events name
    commands: list[str]  # lines of shell, with their comments
    blocks: list[Sequence[Block]]  # after each of the trace's steps

    @property
    def has_clock(self) -> bool:
        return any(step.seconds for step in self.trace.steps)


def cite(trace: Trace, spec_file: str | None = None) -> Citation:
    """Gather what a citation says. A user's own spec needs `spec_file` to add its meanings."""
    context = context_of(trace, spec_file)
    glossary, finding = context.glossary, context.findings.get(trace.finding or "")
    lines = story.lines_of(annotated(trace, context.spec) if context.spec else trace)
    with loader.located(f"the glossary of {trace.spec}"):
        events = _events(lines, glossary)
        test = glossary.test and glossary.test(trace)
    faults = _at_each_step(glossary.fault, trace)
    acting = dict.fromkeys(name for each in events for name in (each.by, each.to) if name)
    settings = _settings(trace, context)
    return Citation(
        trace=trace,
        summary=_summary(trace, finding),
        facts=_facts(trace, context, settings, _faults(faults, events)),
        upstream=finding.upstream if finding else None,
        events=events,
        participants=[n for n in dict.fromkeys([*glossary.participants, *acting]) if n in acting],
        ending=story.ending(trace, lines),
        named_for=glossary.named_for if any(each.function for each in events) else None,
        commands=["# In the model", _check(trace, context, settings), *(test or "").splitlines()],
        blocks=_at_each_step(glossary.blocks, trace),
    )


def _events(lines: list[story.Line], glossary: Glossary) -> list[Event]:
    events = []
    for number, line in enumerate(lines, 1):
        for clause in line.clauses:
            sentence = glossary.annotate(clause.sentence)
            written = (number, clause.step, line.second, sentence.actor, sentence.text)
            drawn = (sentence.by or sentence.actor or "system", sentence.to, sentence.function)
            events.append(Event(*written, *drawn, clause.breaks, line.repeats))
    return events


def _at_each_step(read: Callable[[Trace, int], T] | None, trace: Trace) -> list[T]:
    try:
        return [read(trace, index) for index in range(len(trace.steps))] if read else []
    except (AttributeError, LookupError, TypeError, ValueError):
        return []  # The trace is older or newer than its spec's State. The rest still holds.


def _summary(trace: Trace, finding: Finding | None) -> str:
    if finding:
        variants = {each.name: each.summary for each in finding.variant}
        return variants.get(trace.variant or "", finding.summary)
    return f"This order of events breaks {' and '.join(trace.broken())} in {trace.spec}."


def _settings(trace: Trace, context: Context) -> dict[str, str]:
    """The values that `--set` must give to get this trace. Without the spec, all of them."""
    spec, config = context.spec, trace.config
    changed = spec.overrides(config, trace.release, trace.scenario) if spec else config
    return {name: format_value(value) for name, value in sorted(changed.items())}


def _faults(faults: list[str | None], events: list[Event]) -> list[Item]:
    items = []
    for index, fault in enumerate(faults):
        if fault:
            own = [f"step {each.number}" for each in events if each.step == index]
            later = [f"before step {each.number}" for each in events if each.step > index]
            items.append(Item("", f"{fault} ({[*own, *later, 'at the end'][0]})"))
    return items or [Item("", "none")] * bool(faults)


def _facts(
    trace: Trace, context: Context, settings: dict[str, str], faults: list[Item]
) -> dict[str, list[Item]]:
    spec, finding = context.spec, context.findings.get(trace.finding or "")
    parameters, scenarios = (spec.parameters, spec.scenarios) if spec else ({}, {})
    sizes = scenarios[trace.scenario].settings if trace.scenario in scenarios else {}
    configuration, dropped = [Item(trace.scenario, "scenario")] if trace.scenario else [], []
    for name in sorted(trace.config.keys() & {*sizes, *settings}):
        value, parameter = trace.config[name], parameters.get(name)
        meaning = parameter.meaning if parameter else ""
        if value is False and parameter and parameter.is_assumption:
            dropped.append(Item(name, meaning))
        else:  # A switch's meaning says what it does when it is on.
            meaning = f"off: {meaning}" if value is False and meaning else meaning
            configuration.append(Item(f"{name}={format_value(value)}", meaning))
    proposal = f"changed by {trace.variant}, which no release has" if trace.variant else ""
    facts = {
        "Breaks": [Item(name, _statement(name, context)) for name in trace.broken()],
        "Spec": [Item(trace.spec)],
        "Release": [Item(trace.release, proposal)] if trace.release else [],
        "Status": [Item("", _status(finding))] if finding and not trace.variant else [],
        "Configuration": configuration,
        "Not assumed": dropped,
        "Faults": faults,
    }
    return {heading: items for heading, items in facts.items() if items}


def _status(finding: Finding) -> str:
    if finding.status == "rule":
        return "not a bug of this release: the connector breaks that rule on purpose"
    return finding.status + "; reproduced on real code" * finding.ran_on_real_code


def _statement(prop: str, context: Context) -> str:
    if prop in context.glossary.properties:
        return context.glossary.properties[prop]
    if prop == NO_DEADLOCK:
        return "Until everything has ended, something can happen."
    declared = context.spec.invariants + context.spec.liveness if context.spec else []
    docs = (inspect.getdoc(each.function) or "" for each in declared if each.name == prop)
    return next(docs, "").partition("\n\n")[0]


def _check(trace: Trace, context: Context, settings: dict[str, str]) -> str:
    words = ["python", "-m", "model.check", context.argument]
    words += ["--release", trace.release] if trace.release else []
    words += ["--scenario", trace.scenario] if trace.scenario else []
    words += [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    return shlex.join(words)
