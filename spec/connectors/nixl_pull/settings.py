"""The mechanisms that a scenario can enable, the switches of a release, and the assumptions."""

from model import param
from spec.frame.releases import assumption, on_releases, switch
from spec.frame.sizes import ASYNC, BLOCKS, CHUNKS, MAX_TOKENS, REQUESTS, RETRIES

D_BLOCKS = param("D_BLOCKS", 1, range(1, BLOCKS + 1), "blocks in D's pool; BLOCKS is P's")
ABORTS = param("ABORTS", True, meaning="clients may leave")
READS_FAIL = param("READS_FAIL", False, meaning="nixl may fail a read")
OTHER_TRAFFIC = param(
    "OTHER_TRAFFIC",
    "none",
    ("none", "later", "any"),
    "which steps serve other requests too: with later, not the one that follows a finish",
)
FAILURE_POLICY = param("FAILURE_POLICY", "fail", ("fail", "recompute"), "kv_load_failure_policy")
P_RANKS = param("P_RANKS", 1, range(1, 3), "P's tensor_parallel_size")
D_RANKS = param("D_RANKS", 1, range(1, 3), "D's tensor_parallel_size")
DEFERS_LOADS = param("DEFERS_LOADS", False, meaning="D has defer_async_loads, as with HiSparse")
PREFIX_HIT = param(
    "PREFIX_HIT", "none", ("none", "partial", "full"), "how much of P's prompt D has cached"
)
PREEMPTS = param("PREEMPTS", False, meaning="an operator may preempt the running requests, once")
HALF_READS = param("HALF_READS", False, meaning="a read may stop halfway")
HANDLES_STICK = param("HANDLES_STICK", False, meaning="releasing a failed handle may raise, once")
POSTS_FAIL = param("POSTS_FAIL", False, meaning="nixl may refuse to post a read")
HANDSHAKES_FAIL = param("HANDSHAKES_FAIL", False, meaning="a handshake may fail")
NOTIFS_GET_LOST = param("NOTIFS_GET_LOST", False, meaning="the network may lose notifications")
PEERS_DIE = param("PEERS_DIE", False, meaning="one engine may disappear")
REJECTS = param("REJECTS", False, meaning="D's API server may reject a request")
REUSES_ID = param("REUSES_ID", False, meaning="the client of request b gives it the id of a")
MARKS_RENEWALS = param(
    "MARKS_RENEWALS", False, meaning="tours follow a renewal up to where it makes a difference"
)
SLOW_WORLD = param(
    "SLOW_WORLD", True, meaning="time passes even while the router, nixl or a device has work"
)

for _is_mixed, _problem in (
    (ASYNC != "none" and OTHER_TRAFFIC != "none", "ASYNC with OTHER_TRAFFIC"),
    (ASYNC != "none" and (POSTS_FAIL or MAX_TOKENS > 1), "ASYNC with POSTS_FAIL or MAX_TOKENS"),
    (ASYNC != "decode" and DEFERS_LOADS, "DEFERS_LOADS without ASYNC=decode"),
    (MAX_TOKENS > 1 and (CHUNKS > 1 or D_BLOCKS < 2), "MAX_TOKENS with CHUNKS, or one D_BLOCKS"),
    (MAX_TOKENS > 1 and OTHER_TRAFFIC != "none", "MAX_TOKENS with OTHER_TRAFFIC"),
    (
        PREFIX_HIT != "none" and (CHUNKS > 1 or MAX_TOKENS > 1 or OTHER_TRAFFIC != "none"),
        "PREFIX_HIT with CHUNKS, MAX_TOKENS or OTHER_TRAFFIC",
    ),
    (PREFIX_HIT != "none" and PREEMPTS, "PREFIX_HIT with PREEMPTS"),
    (REUSES_ID and len(REQUESTS) < 2, "REUSES_ID with one request"),
    (RETRIES and D_RANKS > P_RANKS, "RETRIES with more ranks on D than on P"),
):
    if _is_mixed:
        raise ValueError(f"the model does not cover {_problem}")

# Switches.
LEASE_SECONDS = param(
    "LEASE_SECONDS", 30, (30, 120, 480), "kv_lease_duration, or VLLM_NIXL_ABORT_REQUEST_TIMEOUT"
)
on_releases(until="0.29.0", LEASE_SECONDS=480)
on_releases(since="0.11.0", until="0.11.1", LEASE_SECONDS=120)
EXPIRY = param(
    "EXPIRY", "worker", ("worker", "scheduler", "never"), "which half of P gives up on a reader"
)
on_releases(until="0.11.0", EXPIRY="never")
NOTIFS_BEFORE_EXPIRY = switch(
    "NOTIFS_BEFORE_EXPIRY", "P reads its notifications before it expires leases", until="0.35.0"
)
HEARTBEATS = switch("HEARTBEATS", "D has _send_heartbeats", since="0.29.0")
BEATS_ON_ARRIVAL = param(
    "BEATS_ON_ARRIVAL", True, meaning="_new_heartbeat_reqs gives a new request one between rounds"
)
on_releases(since="0.29.0", until="0.35.0", BEATS_ON_ARRIVAL=False)
EXPIRY_SCANS_ALL = param(
    "EXPIRY_SCANS_ALL", True, meaning="P looks past the oldest lease that has not ended"
)
on_releases(since="0.29.0", until="0.31.0", EXPIRY_SCANS_ALL=False)
FAILURE_AWAITS_HANDLES = param(
    "FAILURE_AWAITS_HANDLES", True, meaning="_recv_failures keeps a failure until no handle is left"
)
on_releases(since="0.29.0", until="0.30.0", FAILURE_AWAITS_HANDLES=False)
ASSERTS_METADATA = param(
    "ASSERTS_METADATA", True, meaning="get_finished asserts that an ended read has its metadata"
)
FORGETS_DEAD_PEER = param(
    "FORGETS_DEAD_PEER", True, meaning="D drops P's agents after nixlRemoteDisconnectError"
)
on_releases(since="0.29.0", until="0.35.0", FORGETS_DEAD_PEER=False)
CHECKS_LEASE = switch("CHECKS_LEASE", "D checks _is_remote_read_expired", since="0.35.0")
UNIQUE_IDS = switch("UNIQUE_IDS", "assign_request_id gives each id a random suffix", since="0.29.0")
TRACKS_IDS = switch("TRACKS_IDS", "P reports a release only if in _reqs_to_process", since="0.11.0")
ABORT_WITHDRAWS_ID = switch(
    "ABORT_WITHDRAWS_ID",
    "request_finished adds an aborted id to _reqs_not_processed",
    since="0.11.1",
)
WITHDRAWN_LEASE = param(
    "WITHDRAWN_LEASE",
    "asserts",
    ("asserts", "stays", "goes"),
    "what start_load_kv does about the lease of a withdrawn id",
)
ABORT_SENDS_RELEASE = switch(
    "ABORT_SENDS_RELEASE", "request_finished on D releases what it never read", since="0.11.0"
)
RELEASE_KEEPS_METADATA = switch(
    "RELEASE_KEEPS_METADATA",
    "start_load_kv puts such an id in _recving_metadata",
    since="0.11.1",
    until="0.30.0",
)
BACKGROUND_HANDSHAKE = switch(
    "BACKGROUND_HANDSHAKE", "D has _background_nixl_handshake", since="0.11.0"
)
SURVIVES_FAILED_READ = switch(
    "SURVIVES_FAILED_READ", "D's worker reports a failed read, and does not raise", since="0.29.0"
)

# Fixes that no release has.
STEPS_UNTIL_RELEASED = param(
    "STEPS_UNTIL_RELEASED", False, meaning="D keeps stepping while a release awaits its handshake"
)
RELEASE_HAS_OWN_KEY = param(
    "RELEASE_HAS_OWN_KEY", False, meaning="_reqs_need_recv keeps a bare release under P's id too"
)
PARAMS_SERVE_ONCE = param(
    "PARAMS_SERVE_ONCE", False, meaning="D prefills a request whose hand-off another has had"
)

# Assumptions that every release needs.
PROMPT_PREFILL_STEPS = assumption(
    "PROMPT_PREFILL_STEPS", "no lease runs out while its heartbeat waits for P's step to end"
)
TIMELY_HEARTBEATS = assumption(
    "TIMELY_HEARTBEATS", "no heartbeat is lost, or is in the network as its lease runs out"
)
ONE_READER = assumption("ONE_READER", "a hand-off goes to one request on D: no retry, and no n > 1")
NO_ABORT_BEFORE_HANDSHAKE = assumption(
    "NO_ABORT_BEFORE_HANDSHAKE", "no request is aborted in D's queue before D has read from P"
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
NO_ABORT_WHILE_LOADING = assumption(
    "NO_ABORT_WHILE_LOADING", "none is aborted while D loads it", until="0.29.0"
)
READS_BEAT_THE_LEASE = assumption(
    "READS_BEAT_THE_LEASE", "no lease ends before a live request's read does", until="0.35.0"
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
