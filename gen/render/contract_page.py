"""Renders docs/contract.md from the catalogue's rules and their saved traces."""

from pathlib import Path

from gen.render.templating import templates
from gen.rig.contract import rules
from model.lang import loader
from model.lang.naming import identifier
from model.run.catalogue import read_findings
from model.traces import itf, story
from spec.frame.releases import releases_of


def render_page(folder: Path) -> str:
    saved = itf.saved_in(folder)
    listed = [each for each in read_findings(loader.find("contract")) if each.status == "rule"]
    entries = [
        (each, itf.read(saved[each.name]), rules.RULES[each.name].needs)
        for each in listed
        if each.name in saved
    ]
    pages = templates(as_text=story.as_text, identifier=identifier)
    return pages.get_template("contract.md.j2").render(
        entries=entries, release=releases_of("contract")[-1]
    )
