"""What the manual shows is what the checker does."""

import functools
import json
import re

import pytest
from markdown_it import MarkdownIt

from gen.rig.deployment import CHOICES, Deployment
from model import check
from model.lang import loader
from model.traces import itf, story

ROOT = loader.spec_folder().parent
PAGES = [
    *ROOT.glob("*.md"),
    *ROOT.glob("docs/*.md"),
    *(source.folder / "README.md" for source in loader.bundled()),
]
PACKAGES = ("gen", "kvspec", "model", "spec")


def test_the_readme_shows_the_current_trace():
    saved = itf.saved_in(ROOT / "spec" / "traces")["lease-expires-with-heartbeats-unread"]
    assert story.as_text(itf.read(saved)) in (ROOT / "README.md").read_text()


def test_the_example_spec_does_what_its_page_says(tmp_path, capsys):
    page = (ROOT / "docs" / "writing-a-spec.md").read_text()
    (tmp_path / "lease.py").write_text(re.search(r"(?s)```python\n(.*?)```", page)[1])
    assert check.main([str(tmp_path / "lease.py"), "--json", "--out", str(tmp_path)]) == 1
    results = json.loads(capsys.readouterr().out)["results"]
    assert [row["property"] for row in results if row["verdict"] != "holds"] == ["NoUseAfterFree"]
    (saved,) = itf.saved_in(tmp_path).values()
    assert len(itf.read(saved).steps) == 1 + 5


def test_the_readme_selects_one_test():
    (word,) = re.findall(r"--runxfail -k (\w+)", (ROOT / "README.md").read_text())
    files = (ROOT / "tests" / "generated").glob("test_*.py")
    names = [name for file in files for name in re.findall(r"def (test_\w+)", file.read_text())]
    assert [name for name in names if word in name] == ["test_lease_expires_with_heartbeats_unread"]


def test_the_table_of_deployments_has_every_dimension_and_choice():
    page = (ROOT / "docs" / "deployments.md").read_text()
    rows = [line.split("|")[2:4] for line in page.splitlines() if line.startswith("| ")][1:]
    listed = {name: text for names, text in rows for name in re.findall(r"`(\w+)`", names)}
    assert listed.keys() == vars(Deployment()).keys()
    for name, choices in CHOICES.items():
        words = {None: "none", "True": "on", "False": "off"}
        for choice in choices:
            for part in choice if isinstance(choice, tuple) else [choice]:
                word = words.get(part if part is None else str(part), str(part))
                assert word in re.findall(r"\w+", listed[name]), name


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens = MarkdownIt().parse(page.read_text())
    headings = [
        tokens[i + 1].content for i, each in enumerate(tokens) if each.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def links_of(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    inline = (each for block in blocks for each in block.children or ())
    targets = (each.attrs.get("href") or each.attrs.get("src") for each in inline)
    return [target for target in targets if target and "://" not in target]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    broken, anchors = [], functools.cache(anchors_of)
    for link in links_of(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_every_page_that_the_source_names_exists():
    files = [
        path
        for folder in (*PACKAGES, "tests")
        for pattern in ("*.py", "*.toml", "*.j2")
        for path in (ROOT / folder).rglob(pattern)
    ]
    named = {
        (str(path.relative_to(ROOT)), page)
        for path in [*files, *ROOT.glob("docs/workflows/*")]
        for page in re.findall(r"docs/[\w-]+\.md", path.read_text())
    }
    assert named and [each for each in named if not (ROOT / each[1]).exists()] == []
