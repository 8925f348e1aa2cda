"""Renders the tests of the findings that only a deployment shows, from their reproductions."""

from collections.abc import Iterator, Mapping

from gen.render import source_text
from gen.render.script import Statement
from gen.render.templating import templates
from gen.rig.deployment import Deployment
from gen.run.deployments import saved
from gen.run.findings import catalogue
from gen.run.neighbours.schedules import parse
from model.lang.narration import Call

HEADER = "# Generated from saved reproductions by `python -m gen`"


def render() -> dict[str, str]:
    tests = [(each, saved.read(each)) for each in catalogue()]
    pages = templates(
        docstring=source_text.docstring,
        literal=source_text.literal,
        setting=_setting,
        statements=_statements,
        test_name=saved.test_name,
    )
    text = pages.get_template("reproductions.py.j2").render(header=HEADER, tests=tests)
    return {saved.TEST_FILE: text} if tests else {}


def _setting(deployment: Deployment) -> str:
    items = [f"{k}={_value(v)}" for k, v in deployment.changes.items()]
    line = f"    cluster.deployment = Deployment({', '.join(items)})"
    if len(line) <= source_text.WIDTH:
        return line
    return "\n".join([f"{line.partition('(')[0]}(", *(f"        {e}," for e in items), "    )"])


def _value(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_value(k)}: {_value(v)}" for k, v in value.items()) + "}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_value, value))}{',' * (len(value) == 1)})"
    return source_text.literal(value)


def _statements(steps: tuple[str, ...]) -> str:
    def each_step() -> Iterator[Statement]:
        for number, step in enumerate(map(parse, steps), 1):
            name = f"{step.actor}.{step.method}".removeprefix("cluster.")
            yield Statement(Call(name, step.arguments, step.keywords), numbers=[number])

    return source_text.statements([*each_step()], 4)
