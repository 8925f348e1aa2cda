"""A trace of a user's spec as Markdown and HTML. tests/browser renders the page and the diagram."""

import shlex
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

import model.trace
from model.traces import itf
from model.traces.citation import cite, html, markdown
from tests.model.awkward import TEXTS, awkward_trace, on_one_line
from tests.model.examples import COUNTER, ROOT, WRAPS

POST = '''
SAFE = assumption("SAFE", "nobody drops a parcel")
SIZE = param("SIZE", 1, range(3), "parcels in the van")
scenario("full", "a full van", SIZE=2)

class State(Record):
    is_sent: bool
    is_broken: bool

@action
def send(s):
    say("shop", "sends the parcel")
    s.is_sent = True

@action
def drop(s):
    require(s.is_sent and not SAFE)
    elapse(60)
    say("courier", "drops it")
    s.is_broken = True

@invariant
def Whole(s):
    """A parcel stays whole."""
    return not s.is_broken
'''


def blocks_of(text):
    """By their language."""
    return {each.info: each.content for each in MarkdownIt().parse(text) if each.type == "fence"}


@pytest.fixture
def post(check, write_spec, tmp_path):
    spec = write_spec(POST)
    check(spec, "--set", "SAFE=false", "--out", tmp_path)
    (path,) = itf.saved_in(tmp_path).values()
    return spec, path


def test_a_trace_file_alone_is_shown_plainly(post, run):
    text = run(model.trace, post[1], "--format", "markdown").out
    assert "This order of events breaks Whole in example." in text
    assert "1. **shop** sends the parcel.\n2. At 60 s, **courier** drops it. **Breaks `Wh" in text
    assert "`full` (scenario), `SAFE=false`, `SIZE=2`" in text
    assert "participant p1 as courier\n  Note over p0: 1. sends the parcel" in text


def test_with_its_spec_it_has_meanings_and_a_command_that_finds_it_again(post, run, check):
    spec, path = post
    text = run(model.trace, path, "--format", "markdown", "--spec", spec).out
    assert "`Whole` (A parcel stays whole)" in text and "`SIZE=2` (parcels in the van)" in text
    assert "**Not assumed:** `SAFE` (nobody drops a parcel)" in text
    arguments = shlex.split(blocks_of(text)["sh"], comments=True)[3:]
    assert check(*arguments, "--json").result("Whole")["trace"] == itf.read(path).id


def test_the_manuals_glossary_adds_functions_and_arrows(post, run):
    spec, path = post
    spec.with_name("glossary.py").write_text(
        blocks_of((ROOT / "docs/own-spec.md").read_text())["python"]
    )
    text = run(model.trace, path, "--format", "markdown", "--spec", spec).out
    assert "sends the parcel (`Shop.dispatch`)" in text and "p0->>p1: 1. sends the parcel" in text
    assert "Functions are named as in post 2.1." in text


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("GLOSSARY = {}", "GLOSSARIES must be a dict"),
        ("1 / 0", "glossary.py:2: ZeroDivisionError"),
        ("GLOSSARIES = {'example': Glossary([Phrase('(', 'shop')])}", "unterminated subpattern"),
    ],
)
def test_a_broken_glossary_is_refused(post, run, source, words):
    spec, path = post
    spec.with_name("glossary.py").write_text(f"from model.glossary import *\n{source}")
    assert words in run(model.trace, path, "--format", "html", "--spec", spec).refusal()


def test_another_spec_is_refused(post, run):
    ran = run(model.trace, "abort-after-pin", "--format", "html", "--spec", post[0])
    assert "is of spec 'nixl-pull', not of 'example'" in ran.refusal()


def test_a_spec_with_a_bundled_ones_name_is_not_taken_for_it(post):
    trace = itf.read(post[1]).model_copy(update={"spec": "offloading"})
    assert "model.check offloading.py " in markdown(cite(trace))


def test_a_liveness_trace_shows_its_loop(check, write_spec, tmp_path):
    check(write_spec(COUNTER, WRAPS.replace("s.n == 0", "False")), "--out", tmp_path)
    (trace,) = map(itf.read, itf.saved_in(tmp_path).values())
    text = markdown(cite(trace))
    assert "Then steps 2 to 5 repeat for ever. **Breaks `Wraps`.**" in text
    assert "1. count\n  loop for ever\n  Note over p0: 2. count" in text
    assert "5. count\n  end" in text


def test_text_stays_text_in_markdown():
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for summary in TEXTS:
        tokens = parser.parse(markdown(replace(cite(awkward_trace()), summary=summary)))
        outline = [each.tag for each in tokens if each.level == 0 and each.nesting >= 0]
        assert outline == ["h3", "p", "ul", "ol", "p", "code", "code"]
        lines = [each.children for each in tokens if each.type == "inline"]
        assert "".join(part.content for part in lines[1]) == on_one_line(summary)
    parts = [part for line in lines for part in line]
    assert {part.type for part in parts} == {"text", "code_inline", "strong_open", "strong_close"}
    shown = ["".join(part.content for part in line) for line in lines]
    for text, line in zip(map(on_one_line, TEXTS), shown[-1 - len(TEXTS) : -1], strict=True):
        assert line == f"{text} {text}. Breaks {text}."
    # GitHub would notify, link or draw these, unless they are code.
    plain = " ".join(part.content for part in parts if part.type == "text")
    assert not [each for each in ("@", "#1", "GH-", ":smile", "://", "www.", "$") if each in plain]


def test_a_command_keeps_awkward_values_whole():
    words = shlex.split(blocks_of(markdown(cite(awkward_trace())))["sh"], comments=True)
    assert {f"{text}={text}".replace("\r", "") for text in TEXTS} <= set(words)


def test_text_stays_text_in_html():
    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)

        def handle_data(self, data):
            texts.add(data)

    tags, texts = [], set()
    link = "javascript:alert(1)"
    Page().feed(html(replace(cite(awkward_trace()), upstream=link)))
    assert tags.count("script") == 1 and not {"img", "br", "a"} & set(tags)
    assert {*TEXTS, link} <= texts


def test_control_characters_are_spelled_out():
    citation = replace(cite(awkward_trace()), summary="a\x1b[0m b‮c")
    assert "`a\\x1b[0m` `b\\u202ec`" in markdown(citation)


ANNOTATED = (
    'SHOP = Component("post.shop:Shop", by="{actor} desk")\n'
    + POST.replace('"shop", "sends the parcel"', '"shop 7", "sends it", at=SHOP._send, to="van"')
).replace('say("courier", "drops it")', "dropped(VAN.unload if s.is_sent else None)")
ANNOTATED += """
VAN = Component("post.van")

def dropped(function):
    say("courier", "drops it", at=function, by="van")
"""
DRAWN = [("shop desk", "van", "post.shop:Shop._send"), ("van", None, "post.van:unload")]


def drawn(path, spec=None):
    return [(e.by, e.to, e.function) for e in cite(itf.read(path), spec and str(spec)).events]


def test_a_trace_file_keeps_the_functions_and_participants_that_say_named(
    post, check, write_spec, tmp_path
):
    check(write_spec(ANNOTATED), "--set", "SAFE=false", "--out", tmp_path)
    assert list(itf.saved_in(tmp_path).values()) == [post[1]], "the id stays"
    assert drawn(post[1]) == DRAWN


def test_an_older_trace_gains_them_if_it_replays(post, write_spec):
    same_words = ANNOTATED.replace('"shop 7", "sends it"', '"shop", "sends the parcel"')
    assert drawn(post[1], write_spec(same_words)) == DRAWN
    plain = [("shop", None, None), ("courier", None, None)]
    assert drawn(post[1], write_spec(ANNOTATED)) == plain
    assert drawn(post[1], write_spec(same_words.replace("def drop", "def lose"))) == plain
    assert drawn(post[1], write_spec(same_words.replace("SAFE", "CAREFUL"))) == plain


def test_say_refuses_a_component_for_a_function(check, write_spec):
    spec = write_spec(ANNOTATED.replace("SHOP._send", "SHOP"))
    assert "expected str" in check(spec, "--set", "SAFE=false").refusal()
