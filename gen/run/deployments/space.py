"""The deployments that one connector can be given."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gen.rig.deployment import Deployment

Choices = Mapping[str, tuple[Any, ...]]  # by dimension, with the default first
Row = tuple[int, ...]  # for each dimension, the index of its choice
OPTION = "options."  # begins the name of a dimension that only this connector has


@dataclass(frozen=True)
class Space:
    choices: Choices
    faults: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # call: how it goes wrong
    unsupported: Callable[[Deployment], str | None] = lambda _: None

    @functools.cached_property
    def sizes(self) -> list[int]:
        return [len(each) for each in self.choices.values()]

    def at(self, row: Row) -> Deployment:
        chosen = zip(self.choices.items(), row, strict=True)
        return self.build({name: choices[index] for (name, choices), index in chosen})

    def values_of(self, deployment: Deployment) -> dict[str, Any]:
        """Its choice in each dimension."""
        given = vars(deployment) | {OPTION + k: value for k, value in deployment.options.items()}
        return {name: given.get(name, choices[0]) for name, choices in self.choices.items()}

    def build(self, values: Mapping[str, Any]) -> Deployment:
        """An option that has its default is left to the connector's config."""
        common = {name: value for name, value in values.items() if not name.startswith(OPTION)}
        options = {
            name.removeprefix(OPTION): value
            for name, value in values.items()
            if name not in common and value != self.choices[name][0]
        }
        return Deployment(**common, options=options)
