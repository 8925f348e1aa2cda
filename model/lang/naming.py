"""The names of generated files and tests, which a citation has to know too."""

import re


def identifier(name: str) -> str:
    """The name in snake case, as generated files and tests have it."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return re.sub(r"[^a-z0-9]+", "_", words.lower())
