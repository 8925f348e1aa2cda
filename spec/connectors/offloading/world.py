"""What the outside world may do to one engine, and the assumptions that limit it."""

from model import param
from spec.connectors.offloading.settings import SMALL_TIER, STORES_ON_PREEMPTION
from spec.frame.releases import assumption
from spec.frame.sizes import BLOCKS, MAX_TOKENS, refuse

PREEMPTS = param("PREEMPTS", False, meaning="an operator may preempt the running requests, once")

refuse(MAX_TOKENS > BLOCKS, "MAX_TOKENS with one of BLOCKS")
# Then the order of a set of ids would decide who gets the chunk.
refuse(STORES_ON_PREEMPTION and SMALL_TIER and PREEMPTS, "on_preemption, SMALL_TIER and PREEMPTS")

# Only older releases need these. The others turn them off.
STORES_BEAT_PREEMPTION = assumption(
    "STORES_BEAT_PREEMPTION", "a request's store ends before a step preempts it", until="0.29.0"
)
NO_ABORT_WHILE_LOADING = assumption(
    "NO_ABORT_WHILE_LOADING", "no request is aborted before its load is reported", until="0.29.0"
)
NO_RESET_OF_OFFLOADED = assumption(
    "NO_RESET_OF_OFFLOADED",
    "no operator preempts a request whose prompt is in the CPU tier",
    since="0.29.0",
    until="0.33.0",
)
RESET_REQUEST_WAITS_ALONE = assumption(
    "RESET_REQUEST_WAITS_ALONE",
    "no other request waits or loads until the one that an operator has preempted runs again",
    until="0.29.0",
)
NO_HIT_BEHIND_A_REPEAT = assumption(
    "NO_HIT_BEHIND_A_REPEAT",
    "no hit queues behind a repeated prompt, and no operator preempts a request under its store",
    since="0.29.0",
    until="0.31.0",
)
