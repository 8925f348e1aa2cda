"""What a citation of a bundled spec's trace needs beyond its steps.

A step names its own function, with `say(..., at=...)`. Phrases serve only those that do not.
"""

import tomllib
from pathlib import Path
from typing import Any

from spec.glossary import contract, lmcache, mooncake, offloading
from spec.glossary.vllm_core import glossary, test

_SPEC = Path(__file__).parents[1]
_PHRASES = {
    "lmcache-mp": lmcache.PHRASES,
    "ascend-mooncake": mooncake.ASCEND,
    "mooncake": mooncake.VLLM,
    "offloading": offloading.PHRASES,
    "multi": offloading.MULTI,
}


def _read(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text("utf-8-sig"))


def _named_for(connector: dict[str, Any]) -> str:
    """The newest vLLM, and the newest release of the connector's own package if it has one."""
    rows = _read(_SPEC / "releases.toml")["releases"]
    names = [[f"vLLM {name}" for name, row in rows.items() if "vllm" not in row][-1]]
    if package := connector.get("distribution"):
        names.append([f"{package} {row[package]}" for row in rows.values() if package in row][-1])
    return " and ".join(names)


GLOSSARIES = {
    (name := path.parent.name.replace("_", "-")): glossary(
        _PHRASES.get(name, []),
        _named_for(_read(path)),
        contract.test if name == "contract" else test,
    )
    for path in sorted(_SPEC.glob("connectors/*/connector.toml"))
}
