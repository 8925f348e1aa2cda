"""What the two halves of the connector depend on: mechanisms, switches and proposed fixes."""

from model import param
from spec.frame.releases import on_releases, switch

P_RANKS = param("P_RANKS", 1, range(1, 3), "P's tensor_parallel_size")
D_RANKS = param("D_RANKS", 1, range(1, 3), "D's tensor_parallel_size")
DEFERS_LOADS = param("DEFERS_LOADS", False, meaning="D has defer_async_loads, as with HiSparse")
PREFIX_HIT = param(
    "PREFIX_HIT", "none", ("none", "partial", "full"), "how much of P's prompt D has cached"
)
HALF_READS = param("HALF_READS", False, meaning="a read may stop halfway")
HANDLES_STICK = param("HANDLES_STICK", False, meaning="releasing a failed handle may raise, once")
POSTS_FAIL = param("POSTS_FAIL", False, meaning="nixl may refuse to post a read")
NOTIFS_FAIL = param("NOTIFS_FAIL", False, meaning="nixl may refuse to send a notification")
PEERS_DIE = param("PEERS_DIE", False, meaning="one engine may disappear")
MARKS_RENEWALS = param(
    "MARKS_RENEWALS", False, meaning="tours follow a renewal up to where it makes a difference"
)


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
NAMES_REMOTE_REQUEST = switch(
    "NAMES_REMOTE_REQUEST", "a release has remote_request_id, and not D's own id", since="0.13.0"
)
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
SURVIVES_FAILED_NOTIF = switch(
    "SURVIVES_FAILED_NOTIF", "D's worker logs a release that nixl refuses", since="0.11.1"
)

# What every release does. The catalogue's mutants turn these off, and some property must fail.
RENEWS_LEASE = param("RENEWS_LEASE", True, meaning="P's _handle_heartbeat moves the lease")
REPEATS_HEARTBEATS = param("REPEATS_HEARTBEATS", True, meaning="D sends a round in every tick")
READ_SENDS_RELEASE = param("READ_SENDS_RELEASE", True, meaning="a read carries a notification")
AWAITS_RELEASE = param("AWAITS_RELEASE", True, meaning="P reports a request only once it is read")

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
ABORT_RELEASES_HANDLE = param(
    "ABORT_RELEASES_HANDLE", False, meaning="D releases an aborted read's handle, and reports it"
)
