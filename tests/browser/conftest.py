"""Headless Chromium, with no network."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

MERMAID = Path(__file__).parents[2] / "build/mermaid/mermaid.min.js"


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.fail("chromium is not on the PATH: install it")
    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=chromium, args=arguments)


@pytest.fixture
def page(browser):
    """It must log no error, and ask for nothing but itself."""
    page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
    errors, requests = [], set()
    page.on("pageerror", errors.append)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: requests.add(request.url))
    yield page
    page.close()
    assert errors == [] and len(requests) <= 1


@pytest.fixture
def mermaid():
    if not MERMAID.is_file():
        pytest.fail(f"{MERMAID} is missing: run `make test-browser`")
    return MERMAID
