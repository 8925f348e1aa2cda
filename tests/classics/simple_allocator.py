"""Stephan Merz's allocator: clients ask for sets of resources, and may be served in parts.

A set of resources is a flag for each one.
"""

from itertools import product
from typing import Annotated

from model import (
    STRONG,
    WEAK,
    LeadsTo,
    Record,
    Size,
    action,
    choose,
    invariant,
    leads_to,
    liveness,
    param,
    require,
)

CLIENTS = range(param("CLIENTS", 3, range(1, 129)))
# With more, an action would have too many sets to choose from.
RESOURCES = range(param("RESOURCES", 2, range(1, 14)))
SETS = [flags for flags in product((False, True), repeat=len(RESOURCES)) if any(flags)]


class Client(Record):
    wants: Annotated[list[bool], Size(len(RESOURCES))]
    holds: Annotated[list[bool], Size(len(RESOURCES))]


class State(Record):
    clients: Annotated[list[Client], Size(len(CLIENTS))]


def some_resources() -> list[int]:
    return [r for r, is_chosen in enumerate(choose(SETS)) if is_chosen]


@action(c=CLIENTS)
def request(s: State, c: int) -> None:
    client = s.clients[c]
    require(not any(client.wants) and not any(client.holds))
    for r in some_resources():
        client.wants[r] = True


@action(c=CLIENTS, fairness=STRONG)
def allocate(s: State, c: int) -> None:
    """Weak fairness would not do: others may take a resource each time that it is free."""
    client = s.clients[c]
    for r in some_resources():
        require(client.wants[r] and not any(other.holds[r] for other in s.clients))
        client.wants[r], client.holds[r] = False, True


@action(c=CLIENTS)
def return_some(s: State, c: int) -> None:
    for r in some_resources():
        require(s.clients[c].holds[r])
        s.clients[c].holds[r] = False


@action(c=CLIENTS, fairness=WEAK)
def return_all(s: State, c: int) -> None:
    require(any(s.clients[c].holds))
    for r in RESOURCES:
        s.clients[c].holds[r] = False


@invariant(r=RESOURCES)
def ResourceMutex(s: State, r: int) -> bool:
    return sum(client.holds[r] for client in s.clients) <= 1


@liveness(c=CLIENTS)
def ClientsWillReturn(s: State, c: int) -> LeadsTo:
    return leads_to(not any(s.clients[c].wants), not any(s.clients[c].holds))


@liveness(c=CLIENTS, r=RESOURCES)
def ClientsWillObtain(s: State, c: int, r: int) -> LeadsTo:
    return leads_to(s.clients[c].wants[r], s.clients[c].holds[r])


@liveness(c=CLIENTS)
def InfOftenSatisfied(s: State, c: int) -> LeadsTo:
    return leads_to(True, not any(s.clients[c].wants))
