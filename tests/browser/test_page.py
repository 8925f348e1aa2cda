"""`--format html` in a browser."""

import pytest

from model.lang import loader
from model.traces import itf
from model.traces.citation import cite, html
from tests.model.awkward import TEXTS, awkward_trace, on_one_line

LEASE = "lease-expires-with-heartbeats-unread"


@pytest.fixture
def show(page, tmp_path):
    def show(trace, fragment=""):
        if isinstance(trace, str):
            trace = itf.read(loader.spec_folder() / "traces" / f"{trace}{itf.SUFFIX}")
        path = tmp_path / "trace.html"
        path.write_text(html(cite(trace)))
        page.goto(path.as_uri() + fragment)

    return show


def panel(page):
    return on_one_line(page.locator(".panel:visible").inner_text())


def current(page):
    return on_one_line(page.locator(".frame.current").inner_text())


def test_the_keys_step_through_the_changes_and_the_owners(page, show):
    show(LEASE)
    page.keyboard.press("ArrowLeft")
    assert "Initial state" in panel(page) and "P, block 0 free" in panel(page)
    page.keyboard.press("ArrowRight")
    assert current(page) == "1 sends a to P"
    assert "prefill.requests[0].status UNKNOWN WAITING" in panel(page)
    assert "EngineCore.add_request" in panel(page) and "decode." not in panel(page)
    page.keyboard.press("ArrowDown")
    assert "P, block 0 a, running a's KV" in panel(page)
    page.keyboard.press("End")
    assert "breaks RightKV" in current(page) and "P, block 0 other requests" in panel(page)
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowUp")
    assert current(page) == "10 reports a as received"
    page.keyboard.press("Home")
    assert "Initial state" in panel(page)


def test_a_click_and_a_link_choose_a_step(page, show):
    show(LEASE, "#1")
    assert current(page) == "1 sends a to P"
    page.locator(".frame", has_text="hands a to D").click()
    page.get_by_label("Next action").click()
    page.reload()
    assert "posts the read of a" in current(page)


def test_stepping_goes_round_a_loop(page, show):
    show("failed-handshake-strands-request")
    page.keyboard.press("End")
    page.keyboard.press("ArrowRight")
    assert "current" in page.locator(".frame.repeats").first.get_attribute("class")
    assert "repeat for ever" in page.locator("#diagram").inner_text()


def test_an_arrow_runs_from_its_sender_to_its_receiver(page, show):
    show(LEASE)
    arrow = page.locator(".arrow.left", has_text="delivers D's notifications").bounding_box()
    heads = [page.locator(".heads div", has_text=n).bounding_box() for n in ("P worker", "nixl")]
    middles = [head["x"] + head["width"] / 2 for head in heads]
    assert [arrow["x"], arrow["x"] + arrow["width"]] == pytest.approx(middles, abs=1)


def test_it_follows_the_colour_scheme_and_fits_a_phone(page, show):
    show(LEASE)
    paper = "getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)"
    assert min(page.evaluate(paper)) > 200
    page.emulate_media(color_scheme="dark")
    assert max(page.evaluate(paper)) < 60
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_text_stays_text(page, show):
    show(awkward_trace())
    for text in map(on_one_line, TEXTS):
        page.keyboard.press("ArrowRight")
        assert text in current(page) and f"{text} {text} breaks {text}" in panel(page)
    assert page.title() == "_awkward_.id" and not page.locator("img").count()
