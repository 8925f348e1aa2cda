"""Has pytest call itself `kvspec test` in its help and its errors."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.prog = "kvspec test"
