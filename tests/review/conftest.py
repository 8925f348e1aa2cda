import pytest


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("gen.review.__main__.default_folder", lambda: tmp_path / "cache" / "review")
