"""What a finding's folder holds: its test, the part of the rig that it needs, and a report."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gen.render import subjects
from gen.render.templating import templates
from gen.render.tests import render_traces
from gen.rig import factory
from gen.run import findings
from gen.run.releases import SPEC_FOLDER, Connector, Release, table
from gen.run.workspace import ROOT
from gen.upstream import imports
from model.lang import loader
from model.lang.errors import UsageError
from model.lang.naming import identifier
from model.run.catalogue import Finding
from model.traces import citation, itf
from model.traces.citation import escaping

_LOOPBACK = "gen.run.loopback"
_ORIGIN = "`python -m gen.upstream` of kvspec"


def contents(finding: Finding) -> dict[Path, str]:
    folder = loader.spec_folder() / "traces"
    paths = [p for id_, p in itf.saved_in(folder).items() if id_.split(".")[0] == finding.name]
    own = [trace for trace in map(itf.read, paths) if not trace.variant]
    if not own:
        raise UsageError(f"{folder} has no trace of {finding.name}: run `make generate`")
    subject = subjects.named(finding.spec, subjects.bundled(), folder)
    connector, test = table().connectors[finding.spec], f"test_{identifier(finding.name)}.py"
    rig = _rig(connector)
    tests = render_traces(Path(test).stem, subject, own, _ORIGIN)
    return rig | {
        **{Path(name): text for name, text in tests.items()},
        Path("conftest.py"): templates().get_template("upstream/conftest.py.j2").render(),
        Path("README.md"): _report(finding, own, connector, test, _libraries(rig)),
    }


def _rig(connector: Connector) -> dict[Path, str]:
    modules = ["gen.rig.plugin", f"gen.rig.adapters.{connector.name.replace('-', '_')}"]
    for entry in findings.entries_of_spec(connector.name):
        if entry.stand_ins:  # The rig finds these through the table, and imports neither.
            modules += [factory.modules()[entry.name], entry.stand_ins.partition(":")[0]]
    if connector.loopback_only:
        modules.append(_LOOPBACK)
    tables = [SPEC_FOLDER / "releases.toml", *sorted(SPEC_FOLDER.glob("*/*/connector.toml"))]
    paths = [*imports.needed_by(modules), *tables]
    return {path.relative_to(ROOT): path.read_text("utf-8") for path in paths}


def _libraries(rig: Mapping[Path, str]) -> list[str]:
    """The requirements that this part of the rig has, beside vLLM and the connector's own."""
    used = imports.packages_in(text for path, text in rig.items() if path.suffix == ".py")
    if any(path.parent.name.startswith("nixl") for path in rig):
        used.add("nixl")  # vLLM imports it, but does not require it.
    nixl = [each for each in table().shared if each.startswith("nixl==")]
    wanted = [*nixl, *table().rig, "packaging>=22", "pydantic>=2"]
    return [each for each in wanted if re.split("[<>=]", each)[0].replace("-", "_") in used]


def _report(
    finding: Finding,
    own: Sequence[itf.Trace],
    connector: Connector,
    test: str,
    libraries: list[str],
) -> str:
    known = table().releases_of(connector.name)
    # The newest that has it. A finding that no release has is shown where it was discovered.
    having = [name for name in known if name in finding.releases]
    release = known[having[-1] if having else finding.release or list(known)[-1]]
    outcomes: dict[str, list[str]] = {}
    for name in known:
        outcomes.setdefault(_outcome(finding, name), []).append(name)
    cited = [replace(citation.cite(trace), commands=[], summary="") for trace in own]
    pages = templates(prose=escaping.prose, code=escaping.code)
    return pages.get_template("upstream/README.md.j2").render(
        finding=finding,
        connector=connector,
        release=release,
        commands=_commands(release, connector, libraries),
        outcomes=outcomes,
        traces=[citation.markdown(each) for each in cited],
        test=test,
    )


def _outcome(finding: Finding, release: str) -> str:
    if why := finding.not_applicable.get(release):
        return f"skipped: {escaping.prose(why)}".replace("|", "\\|")
    broken = ", ".join(map(escaping.code, finding.releases.get(release, [])))
    return f"breaks {broken}" if broken else "passes"


def _commands(release: Release, connector: Connector, libraries: list[str]) -> list[str]:
    def pin(name: str) -> str:
        return f"{name}=={release.versions[name]}"

    packages = [pin("vllm"), *release.install, *connector.install, *libraries]
    commands = [f"uv pip install {shlex.join(packages)}"]
    if connector.distribution != "vllm":  # Its own pins conflict with vLLM's.
        commands.append(f"uv pip install --no-deps {pin(connector.distribution)}")
    pytest = "python -m pytest --runxfail"
    if connector.loopback_only:
        inside = f'python -m {_LOOPBACK} "$(command -v python)" -m pytest --runxfail'
        pytest = f"unshare --net --map-root-user {inside}"
    return [*commands, pytest]
