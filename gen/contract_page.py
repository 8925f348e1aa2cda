"""Renders docs/contract.md from the catalogue's rules and their saved traces."""

from pathlib import Path

from gen.rig.contract import rules
from gen.templating import templates
from model import loader, story, traces
from model.catalogue import read_findings
from model.naming import identifier


def render_page(folder: Path) -> str:
    saved = traces.saved_in(folder)
    listed = [each for each in read_findings(loader.spec_folder()) if each.status == "rule"]
    entries = [
        (each, traces.read(saved[each.name]), rules.RULES[each.name].needs)
        for each in listed
        if each.name in saved
    ]
    pages = templates(tell=story.tell, identifier=identifier)
    return pages.get_template("contract.md.j2").render(entries=entries)
