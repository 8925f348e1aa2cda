"""The spec as the checker loads it: its state, properties, releases and scenarios."""

from model import scenario, touring
from spec.connectors.contract import actions, witnesses
from spec.connectors.contract.protocol import PROTOCOL
from spec.connectors.contract.state import State
from spec.frame.properties import declare_properties
from spec.frame.releases import declare_releases, on_releases

__all__ = ["State", "witnesses"]

declare_properties(PROTOCOL, actions.hold_expires)

on_releases(POLLS_AFTER_FORWARD=False)
declare_releases("contract")

scenario("one-request", "a cache that loads in the background serves one request", REQUESTS=1)
scenario("one-block", "two requests compete for one block")
scenario("sync-loads", "the cache loads during the forward pass", LOADS="sync")
scenario("preemption", "a second token needs a second block", BLOCKS=2, MAX_TOKENS=2)
scenario("pair", "P hands two requests to D", PAIR=True)

touring(steps=24, at_least=2)
