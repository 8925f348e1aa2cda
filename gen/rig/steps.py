"""The steps that a connector's rig has, read from its source, since importing it needs vLLM."""

import ast
import difflib
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from inspect import Parameter, Signature
from pathlib import Path

from gen.rig.adapters import transport_module

_ROOT = Path(__file__).parents[2]

# A class and then its bases, each with the name of its module.
_Lineage = list[tuple[str, ast.ClassDef]]


def check(
    connector: str, step: str, arguments: Sequence[object], keywords: Mapping[str, object]
) -> str | None:
    """What is wrong with this call of a step, such as "prefill.step", or None if nothing is."""
    known = signatures(connector)
    if step not in known:
        return f"the rig of {connector} has no step {step!r}; {_hint(step, known)}"
    parameters = known[step].parameters
    if not any(each.kind is Parameter.VAR_KEYWORD for each in parameters.values()):
        for name in keywords:
            if name not in parameters:
                return f"{step} takes no keyword {name!r}; {_hint(name, parameters)}"
    try:
        known[step].bind(*arguments, **keywords)
    except TypeError as error:
        return f"{step}{known[step]}: {error}"
    return None


@functools.cache
def signatures(connector: str) -> dict[str, Signature]:
    """Each `@step` of the cluster, its transport and their parts, as a spec names it."""
    cluster = _lineage("gen.rig.cluster", "Cluster")
    transport = _lineage(transport_module(connector), "TRANSPORT")
    found = _steps(transport) | _steps(cluster)
    found["start"] = _signature(transport, "deploy")
    found["assert_window"] = _signature(cluster, "assert_window")  # It is not numbered.
    parts, common = _annotated(transport), _annotated(cluster)
    for name in ("router", *ast.literal_eval(_assigned(transport, "engine_names"))):
        parts[name] = common[name]
    for name, part in parts.items():
        found |= {f"{name}.{step}": signature for step, signature in _steps(part).items()}
    return found


def _hint(name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(name, known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"it has: {', '.join(sorted(known)) or 'none'}"


@functools.cache
def _statements(module: str) -> list[ast.stmt]:
    """Empty for a module that is not part of the rig."""
    if not module.startswith("gen.rig."):
        return []
    stem = _ROOT.joinpath(*module.split("."))
    path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
    return ast.parse(path.read_bytes()).body


def _lineage(module: str, name: str) -> _Lineage:
    """Follows imports and aliases. Empty if the name is not that of one of the rig's classes."""
    for statement in _statements(module):
        match statement:
            case ast.ClassDef() if statement.name == name:
                bases = (_lineage(module, ast.unparse(base)) for base in statement.bases)
                return [(module, statement), *(each for base in bases for each in base)]
            case ast.Assign([ast.Name(alias)], ast.Name(original)) if alias == name:
                return _lineage(module, original)
            case ast.ImportFrom(str(source), names) if name in (each.name for each in names):
                return _lineage(source, name)
    return []


def _members(lineage: _Lineage) -> Iterable[ast.stmt]:
    return (member for _, node in lineage for member in node.body)


def _methods(lineage: _Lineage) -> list[ast.FunctionDef]:
    return [member for member in _members(lineage) if isinstance(member, ast.FunctionDef)]


def _steps(lineage: _Lineage) -> dict[str, Signature]:
    marked = (m.name for m in _methods(lineage) if "step" in map(ast.unparse, m.decorator_list))
    return {name: _signature(lineage, name) for name in marked}


def _annotated(lineage: _Lineage) -> dict[str, _Lineage]:
    """The class of each attribute that is annotated in the class's body."""
    return {
        ast.unparse(member.target): _lineage(module, ast.unparse(member.annotation))
        for module, node in reversed(lineage)
        for member in node.body
        if isinstance(member, ast.AnnAssign)
    }


def _assigned(lineage: _Lineage, name: str) -> ast.expr:
    for member in _members(lineage):
        match member:
            case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(ast.Name(target), _, value):
                if target == name and value:
                    return value
    raise LookupError(name)


def _signature(lineage: _Lineage, name: str) -> Signature:
    """A method's signature without `self`. `**keywords` stands for the overridden one's."""
    versions = [method.args for method in _methods(lineage) if method.name == name]
    own = versions[0]
    names = [each.arg for each in (*own.posonlyargs, *own.args)][1:]
    defaults = [None] * (len(names) - len(own.defaults)) + list(own.defaults)
    parameters = {
        each: _parameter(each, Parameter.POSITIONAL_OR_KEYWORD, default)
        for each, default in zip(names, defaults, strict=True)
    }
    for version in versions:
        for each, default in zip(version.kwonlyargs, version.kw_defaults, strict=True):
            parameters.setdefault(each.arg, _parameter(each.arg, Parameter.KEYWORD_ONLY, default))
        if not version.kwarg:
            return Signature(list(parameters.values()))
    return Signature([*parameters.values(), Parameter("keywords", Parameter.VAR_KEYWORD)])


def _parameter(name: str, kind: int, default: ast.expr | None) -> Parameter:
    value = default.value if isinstance(default, ast.Constant) else ...
    return Parameter(name, kind, default=value if default else Parameter.empty)  # type: ignore[arg-type]
