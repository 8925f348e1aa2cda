"""The jinja2 environment for gen/render/templates."""

from collections.abc import Callable

import jinja2


def templates(**filters: Callable[..., object]) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gen.render"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(filters)
    return environment
