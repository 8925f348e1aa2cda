"""What the outside world may do in a scenario, and the assumptions that limit it."""

from model import param
from spec.connectors.nixl_pull.settings import (
    ABORT_RELEASES_HANDLE,
    D_RANKS,
    DEFERS_LOADS,
    HALF_READS,
    NOTIFS_FAIL,
    P_RANKS,
    PEERS_DIE,
    POSTS_FAIL,
    PREFIX_HIT,
    SURVIVES_FAILED_READ,
)
from spec.frame.children import HAS_CHILDREN
from spec.frame.pair import D_BLOCKS
from spec.frame.releases import assumption, on_releases
from spec.frame.router import STREAMS
from spec.frame.sizes import ASYNC, CHUNKS, MAX_TOKENS, REQUESTS, RETRIES, refuse

READS_FAIL = param("READS_FAIL", False, meaning="nixl may fail a read")
OTHER_TRAFFIC = param(
    "OTHER_TRAFFIC",
    "none",
    ("none", "later", "any"),
    "which steps serve other requests too: with later, not the one that follows a finish",
)
PREEMPTS = param("PREEMPTS", False, meaning="an operator may preempt the running requests, once")
HANDSHAKES_FAIL = param("HANDSHAKES_FAIL", False, meaning="a handshake may fail")
NOTIFS_GET_LOST = param("NOTIFS_GET_LOST", False, meaning="the network may lose notifications")
REJECTS = param("REJECTS", False, meaning="D's API server may reject a request")
REUSES_ID = param("REUSES_ID", False, meaning="the client of request b gives it the id of a")
SLOW_WORLD = param(
    "SLOW_WORLD", True, meaning="time passes even while the router, nixl or a device has work"
)

refuse(ASYNC != "none" and POSTS_FAIL, "ASYNC with POSTS_FAIL")
refuse(ASYNC != "decode" and DEFERS_LOADS, "DEFERS_LOADS without ASYNC=decode")
refuse(MAX_TOKENS > 1 and (CHUNKS > 1 or D_BLOCKS < 2), "MAX_TOKENS with CHUNKS, or one D_BLOCKS")
refuse(MAX_TOKENS > 1 and OTHER_TRAFFIC != "none", "MAX_TOKENS with OTHER_TRAFFIC")
refuse(
    PREFIX_HIT != "none" and (CHUNKS > 1 or MAX_TOKENS > 1 or OTHER_TRAFFIC != "none" or PREEMPTS),
    "PREFIX_HIT with CHUNKS, MAX_TOKENS, OTHER_TRAFFIC or PREEMPTS",
)
refuse(
    NOTIFS_FAIL and (P_RANKS * D_RANKS > 1 or ASYNC != "none"),
    "NOTIFS_FAIL with two ranks or ASYNC",
)
refuse(
    (POSTS_FAIL or HANDSHAKES_FAIL or PEERS_DIE) and not SURVIVES_FAILED_READ,
    "POSTS_FAIL, HANDSHAKES_FAIL or PEERS_DIE before 0.29.0",
)
refuse((RETRIES or PEERS_DIE) and not STREAMS, "RETRIES or PEERS_DIE without STREAMS")
refuse(
    HAS_CHILDREN and (REUSES_ID or REJECTS or PEERS_DIE or NOTIFS_FAIL or NOTIFS_GET_LOST),
    "CHILDREN with REUSES_ID, REJECTS, PEERS_DIE, NOTIFS_FAIL or NOTIFS_GET_LOST",
)
refuse(
    HAS_CHILDREN and (D_RANKS > P_RANKS or PREFIX_HIT != "none"),
    "CHILDREN with PREFIX_HIT, or with more ranks on D than on P",
)
refuse(REUSES_ID and len(REQUESTS) < 2, "REUSES_ID with one request")
refuse(RETRIES and D_RANKS > P_RANKS, "RETRIES with more ranks on D than on P")
refuse(
    ABORT_RELEASES_HANDLE and (P_RANKS * D_RANKS > 1 or HALF_READS or PEERS_DIE or ASYNC != "none"),
    "ABORT_RELEASES_HANDLE with two ranks, HALF_READS, PEERS_DIE or ASYNC",
)

# Assumptions that every release needs.
PROMPT_PREFILL_STEPS = assumption(
    "PROMPT_PREFILL_STEPS",
    "no lease runs out while a heartbeat that D has counted waits for P's step",
)
TIMELY_HEARTBEATS = assumption(
    "TIMELY_HEARTBEATS",
    "no lease runs out while a heartbeat that D has counted is in flight, or lost",
)
ONE_READER = assumption(
    "ONE_READER", "after a retry, no release reaches P before both attempts have read"
)
NO_ABORT_BEFORE_HANDSHAKE = assumption(
    "NO_ABORT_BEFORE_HANDSHAKE", "no request is aborted in D's queue before D has met P"
)
NO_ABORT_AFTER_PIN = assumption(
    "NO_ABORT_AFTER_PIN", "no client leaves between the end of the prefill and the hand-off"
)
NO_ABORT_AFTER_DRAIN = assumption(
    "NO_ABORT_AFTER_DRAIN", "no abort reaches P between its last look at the aborts and the output"
)
NO_ID_REUSE_WHEN_REJECTED = assumption(
    "NO_ID_REUSE_WHEN_REJECTED", "no two requests with one id are rejected between two steps of D"
)

# Assumptions that only older releases need.
NO_ABORT_BEFORE_ALLOCATION = assumption(
    "NO_ABORT_BEFORE_ALLOCATION", "no request is aborted in P's queue", until="0.9.1"
)
NO_ABORT_WHILE_PREFILLING = assumption(
    "NO_ABORT_WHILE_PREFILLING",
    "none is aborted on P from its first forward pass to its last",
    since="0.11.0",
    until="0.11.1",
)
NO_ABORT_IN_LAST_PASS = assumption(
    "NO_ABORT_IN_LAST_PASS", "none is aborted during its last forward pass on P", until="0.13.0"
)
NO_ABORT_ACROSS_ANSWER = assumption(
    "NO_ABORT_ACROSS_ANSWER",
    "no abort reaches P for a request whose hand-off goes on",
    until="0.11.1",
)
NO_ABORT_IN_DECODE_QUEUE = assumption(
    "NO_ABORT_IN_DECODE_QUEUE", "none is aborted in D's queue", until="0.30.0"
)
on_releases(since="0.11.0", until="0.11.1", NO_ABORT_IN_DECODE_QUEUE=False)  # It leaks nothing.
NO_ABORT_WHILE_LOADING = assumption(
    "NO_ABORT_WHILE_LOADING", "none is aborted while D loads it", until="0.29.0"
)
READS_BEAT_THE_LEASE = assumption(
    "READS_BEAT_THE_LEASE",
    "no fault, stall or wait without heartbeats lets a lease end before its read",
    until="0.35.0",
)
NO_ID_REUSE_WHILE_HELD = assumption(
    "NO_ID_REUSE_WHILE_HELD",
    "no client reuses the id of a request that an engine still has",
    until="0.29.0",
)
ONLY_LAST_HANDLE_FAILS = assumption(
    "ONLY_LAST_HANDLE_FAILS",
    "no handle fails while its worker has another for the same request",
    until="0.30.0",
)
READS_SUCCEED = assumption("READS_SUCCEED", "no read fails", until="0.29.0")
