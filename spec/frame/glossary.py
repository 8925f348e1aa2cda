"""What the citation of a bundled spec's trace needs beyond its steps."""

from pathlib import Path

from model.glossary import Glossary
from model.lang.naming import identifier
from model.traces.itf import Trace
from spec.frame import saved_states
from spec.frame.properties import PROPERTIES
from spec.frame.releases import newest_versions

# A diagram's lanes, from left to right. Any other participant comes after these.
_PARTICIPANTS = (
    *("router", "operator", "P scheduler", "P worker", "engine scheduler", "engine worker"),
    *("nixl", "mooncake", "zmq", "transfer", "D worker", "D scheduler"),
)
# No model has salts, priorities or an operator's limits.
_ONLY_IN_THE_RIG = {
    "NoHitAcrossSalts": "A request never hits what another `cache_salt` stored.",
    "WithinLimits": "No step, answer or transfer exceeds what the operator or the client has set.",
    "ServedInOrder": "Requests are admitted and preempted in order, and none waits needlessly.",
}


def _test_command(trace: Trace) -> str | None:
    """A finding's test is among the bundled ones. Another's is made from its file."""
    if trace.variant:
        return None
    is_bundled = trace.finding and trace.id.startswith(trace.finding)
    traces = "" if is_bundled else " --traces FOLDER_OF_THIS_TRACE"
    test = f"kvspec-tests/test_{identifier(trace.spec)}.py::test_{identifier(trace.id)}"
    where, options = "On real code, with that release installed", "--runxfail"
    if trace.spec == "contract":
        where = "On your connector, where it passes if the rule is kept"
        options = '--kv-transfer-config "$KV_TRANSFER_CONFIG"'
    return f"# {where}\npython -m gen{traces} --out kvspec-tests\npytest {test} {options}"


def _glossary(connector: str) -> Glossary:
    return Glossary(
        participants=_PARTICIPANTS,
        named_for=" and ".join(f"{k} {v}" for k, v in newest_versions(connector).items()),
        properties={each.__name__: " ".join(str(each.__doc__).split()) for each in PROPERTIES}
        | _ONLY_IN_THE_RIG,
        blocks=saved_states.blocks,
        fault=saved_states.fault,
        test=_test_command,
    )


GLOSSARIES = {
    path.parent.name.replace("_", "-"): _glossary(path.parent.name)
    for path in sorted(Path(__file__).parents[1].glob("connectors/*/connector.toml"))
}
