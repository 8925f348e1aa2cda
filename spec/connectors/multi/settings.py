"""The mechanisms, switches and assumptions that the children's do not include."""

from model import param
from spec.connectors.nixl_pull import settings as nixl
from spec.connectors.offloading.settings import (
    COPIES_FAIL,
    SMALL_TIER,
    STORES_ON_PREEMPTION,
    STORES_TIME_OUT,
    SUBMITS_FAIL,
    ZEROES_BLOCKS,
)
from spec.frame.children import HAS_CHILDREN
from spec.frame.releases import assumption, switch
from spec.frame.router import STREAMS
from spec.frame.sizes import MAX_TOKENS, REQUESTS, RETRIES, refuse

FIRST = param("FIRST", "nixl", ("nixl", "offloading"), "the child that is first in `connectors`")
NIXL_FAILS = param("NIXL_FAILS", False, meaning="a handshake or a read may fail")
RANGE_AWARE = param("RANGE_AWARE", False, meaning="load_policy is range_aware")
HAS_LOAD_POLICY = switch("HAS_LOAD_POLICY", "load_policy can be set", since="0.36.0")
COUNTS_OWN_RESERVATION = param(
    "COUNTS_OWN_RESERVATION",
    True,
    meaning="_inflight_prefill_reserved_blocks includes the request that is being admitted",
)
# No release has this with these children.
UNCHOSEN_REPORTS = param(
    "UNCHOSEN_REPORTS",
    False,
    meaning="NIXL reports a request that it was given nothing to load for",
)

# For a mutant.
SENDS_RELEASES = param(
    "SENDS_RELEASES", True, meaning="NIXL sends the release of a request that it does not read"
)

refuse(MAX_TOKENS > 1 or RETRIES or SMALL_TIER, "MAX_TOKENS, RETRIES or SMALL_TIER")
refuse(
    SUBMITS_FAIL or STORES_TIME_OUT or STORES_ON_PREEMPTION or ZEROES_BLOCKS,
    "SUBMITS_FAIL, STORES_TIME_OUT, STORE_TRIGGER or ZEROES_BLOCKS",
)
# There MultiConnector drops such a report while the chosen child loads.
refuse(RANGE_AWARE and UNCHOSEN_REPORTS, "RANGE_AWARE with UNCHOSEN_REPORTS")
refuse(RANGE_AWARE and not HAS_LOAD_POLICY, "RANGE_AWARE on this release")
refuse((NIXL_FAILS or COPIES_FAIL) and len(REQUESTS) > 1, "failures with more than one request")
refuse(
    nixl.P_RANKS > 1 or nixl.D_RANKS > 1 or nixl.PREFIX_HIT != "none" or nixl.DEFERS_LOADS,
    "P_RANKS, D_RANKS, PREFIX_HIT or DEFERS_LOADS",
)
refuse(
    nixl.HALF_READS or nixl.HANDLES_STICK or nixl.POSTS_FAIL or nixl.PEERS_DIE,
    "HALF_READS, HANDLES_STICK, POSTS_FAIL or PEERS_DIE",
)
refuse(
    nixl.NOTIFS_FAIL or nixl.ABORT_RELEASES_HANDLE or HAS_CHILDREN or not STREAMS,
    "NOTIFS_FAIL, ABORT_RELEASES_HANDLE, CHILDREN or STREAMS=false",
)

# Assumptions that every release needs.
HANDSHAKE_BEATS_IDLENESS = assumption(
    "HANDSHAKE_BEATS_IDLENESS", "a handshake that only releases wait for ends before the last load"
)
NO_ABORT_BEFORE_HANDSHAKE = assumption(
    "NO_ABORT_BEFORE_HANDSHAKE", "no request is aborted in D's queue before D has met P"
)

# Assumptions that only some releases need. The others turn them off.
FLUSHES_BEAT_READS = assumption(
    "FLUSHES_BEAT_READS",
    "a store that only the compute stream waits for ends before a read into its block does",
    since="0.36.0",
)
ROOM_FOR_A_SECOND_LOAD = assumption(
    "ROOM_FOR_A_SECOND_LOAD",
    "NIXL fails no prompt that the tier has and that fills half the pool",
    until="0.36.0",
)
STORES_BEAT_READS = assumption(
    "STORES_BEAT_READS",
    "a store out of a block ends before a later read into that block does",
    until="0.33.0",
)
NIXL_READS_EVERY_HAND_OFF = assumption(
    "NIXL_READS_EVERY_HAND_OFF",
    "no request has a prompt that an earlier child would load",
    until="0.30.0",
)
NO_ABORT_IN_DECODE_QUEUE = assumption(
    "NO_ABORT_IN_DECODE_QUEUE", "none is aborted in D's queue", until="0.30.0"
)
