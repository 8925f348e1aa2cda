"""Finds out which choices a user's connector refuses, and where it loads."""

import contextlib
import itertools
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gen.rig.contract.watchdog import Hang
from gen.rig.deployment import OF_THE_ENGINES, Deployment
from gen.rig.errors import NotExercised, RigError
from gen.run.deployments import replay
from gen.run.deployments.subjects import Subject


def probed(subject: Subject) -> Subject:
    """Starts it with each choice by itself, so that one which it refuses wastes no row."""
    try:
        new_cluster = subject.load()
    except RigError:  # Its tests will say so.
        return subject
    logging.disable()
    try:
        refused = _refused(subject, new_cluster)
        suits = _suits(subject, new_cluster) if subject.is_outside else subject.suits
    finally:
        logging.disable(logging.NOTSET)

    def unsupported(deployment: Deployment) -> str | None:
        found = (why for (name, value), why in refused.items() if vars(deployment)[name] == value)
        return next(found, None) or subject.space.unsupported(deployment)

    space = replace(subject.space, unsupported=unsupported)
    return replace(subject, space=space, refused=refused, suits=suits)


def _suits(subject: Subject, new_cluster: Callable[[], Any]) -> tuple[str, ...]:
    """One engine or a pair, and either kind of load, unless only the other ever has a hit."""
    seen = set()
    for layout, loads in itertools.product(("engine", "pair"), ("async", "sync")):
        # If anything goes wrong, its tests will meet that too.
        with contextlib.suppress(Exception, NotExercised, RigError, Hang), new_cluster() as cluster:
            cluster.start(pair=layout == "pair", loads=loads)
            if layout == "engine":
                cluster.warm_up("a")
            cluster.router.submit("a")
            cluster.run_to_rest()
            calls = cluster.calls_of("a")
            seen |= {layout, "sync" if calls.sync_loads else "async"} if calls.loads else set()
    return tuple(sorted(seen)) or subject.suits


def _refused(subject: Subject, new_cluster: Callable[[], Any]) -> dict[tuple[str, Any], str]:
    space, is_pair = subject.space, subject.target and subject.target.config["kv_role"] != "kv_both"

    def refusal(values: dict[str, Any]) -> str | None:
        try:
            with new_cluster() as cluster:
                cluster.deployment = space.build(values)
                cluster.start(pair=bool(is_pair))
        except replay.REFUSALS as error:
            return replay.reason(error)
        except (Exception, RigError, Hang):  # These are no refusals, and its tests will meet them.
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
    if subject.target and subject.target.habits.needs_prefix_caching and not subject.served:
        refused["enable_prefix_caching", False] = "it loads nothing without it"
    for choice in others:
        values = base | dict([choice])
        if not space.unsupported(space.build(values)) and (why := refusal(values)):
            refused[choice] = why
    return refused
