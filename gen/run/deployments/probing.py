"""Finds out which choices a connector refuses, if no table says."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gen.rig import causes
from gen.rig.contract.watchdog import Hang
from gen.rig.deployment import OF_THE_ENGINES, Deployment
from gen.rig.errors import NotExercised, RigError
from gen.run.deployments.subjects import Subject


def with_refusals(subject: Subject) -> Subject:
    """Starts it with each choice by itself, so that one which it refuses wastes no row."""
    try:
        new_cluster = subject.load()
    except RigError:  # Its tests will say so.
        return subject
    logging.disable()
    try:
        refused = _refused(subject, new_cluster)
    finally:
        logging.disable(logging.NOTSET)

    def unsupported(deployment: Deployment) -> str | None:
        found = (why for (name, value), why in refused.items() if vars(deployment)[name] == value)
        return next(found, None) or subject.space.unsupported(deployment)

    return replace(subject, space=replace(subject.space, unsupported=unsupported), refused=refused)


def _refused(subject: Subject, new_cluster: Callable[[], Any]) -> dict[tuple[str, Any], str]:
    space, is_pair = subject.space, subject.target and subject.target.config["kv_role"] != "kv_both"

    def refusal(values: dict[str, Any]) -> str | None:
        try:
            with new_cluster() as cluster:
                cluster.deployment = space.build(values)
                cluster.start(pair=bool(is_pair))
        except (Exception, NotExercised) as error:
            return causes.describe(error)
        except (RigError, Hang):  # These are no refusals, and its tests will meet them.
            pass
        return None

    base = {name: choices[0] for name, choices in space.choices.items()}
    others = [(name, each) for name in OF_THE_ENGINES for each in space.choices[name][1:]]
    refused = {}
    if why := refusal(base):
        if not (cure := next((each for each in others if not refusal(base | dict([each]))), None)):
            return {}
        refused[cure[0], base[cure[0]]] = why
        base |= [cure]
    if subject.target and subject.target.habits.needs_prefix_caching:
        refused["enable_prefix_caching", False] = "it loads nothing without it"
    for choice in others:
        values = base | dict([choice])
        if not space.unsupported(space.build(values)) and (why := refusal(values)):
            refused[choice] = why
    return refused
