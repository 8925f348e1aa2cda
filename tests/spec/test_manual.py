"""What the manual shows is what the checker does."""

import json
import re

from model import check
from model.lang import loader
from model.traces import itf, story

ROOT = loader.spec_folder().parent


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
