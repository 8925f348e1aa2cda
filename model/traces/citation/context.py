"""Finds what a trace's file does not hold: its spec, its finding and its glossary."""

import functools
import importlib
import runpy
from collections.abc import Mapping
from dataclasses import dataclass, field

from model.glossary import Glossary
from model.lang import loader
from model.lang.declarations import Spec
from model.lang.errors import SpecError, UsageError
from model.run.catalogue import Finding, read_findings
from model.traces.itf import Trace


@dataclass(frozen=True)
class Context:
    argument: str  # names the spec to model.check
    spec: Spec | None = None
    findings: Mapping[str, Finding] = field(default_factory=dict)
    glossary: Glossary = field(default_factory=Glossary)


def context_of(trace: Trace, spec_file: str | None) -> Context:
    if spec_file:
        if (name := loader.find(spec_file).name) != trace.spec:
            raise UsageError(f"trace {trace.id} is of spec {trace.spec!r}, not of {name!r}")
        return _load(spec_file)
    if any(source.name == trace.spec for source in loader.bundled()):
        context = _load_bundled(trace.spec)
        # A user's file may have the name of a bundled spec, but hardly its releases too.
        if context.spec and trace.release in context.spec.releases:
            return context
    return Context(f"{trace.spec}.py")


def _load(argument: str) -> Context:
    source = loader.find(argument)
    findings = {each.name: each for each in read_findings(source)}
    return Context(argument, loader.load(source), findings, _glossary(source))


_load_bundled = functools.cache(_load)


def _glossary(source: loader.Source) -> Glossary:
    path = source.folder / "glossary.py"
    if source.is_bundled:
        glossaries = importlib.import_module(f"{loader.PACKAGE}.frame.glossary").GLOSSARIES
    elif path.is_file():
        with loader.located(str(path)):
            glossaries = runpy.run_path(str(path)).get("GLOSSARIES")
    else:
        glossaries = {}
    glossary = glossaries.get(source.name, Glossary()) if isinstance(glossaries, dict) else None
    if not isinstance(glossary, Glossary):
        raise SpecError("GLOSSARIES must be a dict from a spec's name to its Glossary", str(path))
    return glossary
