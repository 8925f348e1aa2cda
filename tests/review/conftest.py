import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "tour: the observer imports the generated tests")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("gen.review.__main__.default_folder", lambda: tmp_path / "cache" / "review")
