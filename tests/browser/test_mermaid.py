"""The diagrams of `--format markdown`, as mermaid draws them."""

import pytest
from markdown_it import MarkdownIt

from model.lang import loader
from model.traces import itf
from model.traces.citation import cite, markdown
from tests.model.awkward import TEXTS, awkward_trace

SAVED = itf.saved_in(loader.spec_folder() / "traces")


def diagram(citation):
    (block,) = (each for each in MarkdownIt().parse(markdown(citation)) if each.info == "mermaid")
    return block.content


def squeezed(text):
    return "".join(text.split())


@pytest.fixture
def draw(page, mermaid):
    page.add_script_tag(path=mermaid)

    def draw(citation):
        """Its text, without the spaces that wrapping moves."""
        script = (
            "async text => { document.body.innerHTML = (await mermaid.render('m', text)).svg; }"
        )
        page.evaluate(script, diagram(citation))
        return squeezed("".join(page.locator("svg text").all_text_contents()))

    return draw


def test_every_committed_trace_parses(page, mermaid):
    page.add_script_tag(path=mermaid)
    for path in SAVED.values():
        parsed = page.evaluate("text => mermaid.parse(text)", diagram(cite(itf.read(path))))
        assert parsed["diagramType"] == "sequence"


@pytest.mark.parametrize("name", ["second-reader", "failed-write-strands-request"])
def test_a_diagram_has_every_participant_and_step(draw, name):
    citation = cite(itf.read(SAVED[name]))
    drawn = draw(citation)
    wanted = [*citation.participants, *(f"{each.number}. {each.label}" for each in citation.events)]
    assert [each for each in wanted if squeezed(each) not in drawn] == []
    assert ("[forever]" in drawn) == bool(citation.ending)


def test_text_stays_text(page, draw):
    drawn = draw(cite(awkward_trace()))
    for number, text in enumerate(map(squeezed, TEXTS), 1):
        assert f"{number}.{text}" in drawn and f"breaks{text}" in drawn
        assert drawn.count(text) >= 4  # Its participant is drawn at the top and at the bottom.
    assert not page.locator("svg :is(img, a, script, foreignObject)").count()
