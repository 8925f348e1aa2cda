"""The subjects of the installed vLLM."""

from gen.rig import contract
from gen.run import releases, versions
from gen.run.deployments import subjects
from gen.run.deployments.subjects import Subject
from gen.run.releases import table
from model.lang.errors import UsageError


def release() -> str:
    version, connector = releases.installed("vllm"), table().connectors[contract.NAME]
    if not (nearest := version and versions.nearest_earlier(connector, {"vllm": version})):
        raise UsageError(f"this needs vLLM {subjects.SINCE} or later")
    return nearest.name


def by_name() -> dict[str, Subject]:
    return {each.name: each for each in subjects.built_in(release())}
