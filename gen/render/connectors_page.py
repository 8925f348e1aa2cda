"""Renders docs/connectors.md from the table of vLLM's factory."""

from gen.render.templating import templates
from gen.rig import factory
from gen.run.releases import table


def render_page() -> str:
    page = templates().get_template("connectors.md.j2")
    return page.render(entries=factory.table().values(), release=table().newest)
