"""Cuts a failing run down, replaying each shorter one on a fresh cluster."""

import string
from dataclasses import dataclass, replace

from gen.fuzz.machine import Campaign
from gen.fuzz.world import Settings, World
from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation, Violation
from gen.run.shrinking import cut_down
from model.lang.narration import Call


@dataclass
class Failure:
    world: World
    violations: list[Violation]

    @property
    def kind(self) -> tuple[str, str]:
        return self.violations[0].property, self.violations[0].component


def replay(campaign: Campaign, settings: Settings, calls: list[Call]) -> Failure | None:
    """It skips a call that is no longer an option, so the assumptions still hold."""
    with campaign.new_cluster() as cluster:
        world = campaign.world(cluster, settings, campaign.without)
        world.start()
        for call in calls:
            if not world.is_broken and call in world.options():
                world.take(call)
        try:
            cluster.settle()
        except PropertyViolation as error:
            return Failure(world, error.violations)
    return None


def shrink(campaign: Campaign, failure: Failure) -> Failure:
    def attempt(calls: list[Call], **changed: str | int | bool) -> bool:
        nonlocal failure
        try:
            other = replay(campaign, failure.world.settings | changed, calls)
        except RigError:  # Such as a prompt that no longer fits in a smaller pool.
            return False
        if is_alike := other is not None and other.kind == failure.kind:
            assert other is not None
            failure = other
        return is_alike

    before = None
    while before != (before := (failure.world.settings, len(failure.world.chosen))):
        for name in _names(failure.world.chosen):
            attempt([call for call in failure.world.chosen if call.arguments[:1] != (name,)])
        for setting, (simplest, *_) in campaign.world.choices.items():
            if failure.world.settings[setting] != simplest:
                attempt(failure.world.chosen, **{setting: simplest})
        cut_down(lambda: failure.world.chosen, attempt)
        for index, call in enumerate(failure.world.chosen):
            if call.keywords and call in (calls := failure.world.chosen)[index : index + 1]:
                attempt([*calls[:index], replace(call, keywords={}), *calls[index + 1 :]])
    letters = dict(zip(_names(failure.world.chosen), string.ascii_lowercase, strict=False))
    attempt([_renamed(call, letters) for call in failure.world.chosen])
    return failure


def _names(calls: list[Call]) -> list[str]:
    return list(dict.fromkeys(a for call in calls for a in call.arguments if isinstance(a, str)))


def _renamed(call: Call, names: dict[str, str]) -> Call:
    keywords = {key: names.get(str(value), value) for key, value in call.keywords.items()}
    return Call(call.step, tuple(names.get(str(each), each) for each in call.arguments), keywords)
