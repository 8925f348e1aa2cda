import shutil

import pytest

from model.lang import loader


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Change a copy of the specs, which the loader then finds first."""
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(loader.spec_folder(), tmp_path / "spec", ignore=ignored)
    monkeypatch.syspath_prepend(tmp_path)

    def replace(name, old, new):
        path = tmp_path / "spec" / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    return replace
