"""The mechanisms that a scenario can enable, the switches of a release, and the assumptions."""

from model import assumption, param
from spec.sizes import BLOCKS

D_BLOCKS = param("D_BLOCKS", 1, range(1, BLOCKS + 1), "blocks in D's pool; BLOCKS is P's")
ABORTS = param("ABORTS", True, meaning="clients may leave")
READS_FAIL = param("READS_FAIL", False, meaning="nixl may fail a read")
OTHER_TRAFFIC = param(
    "OTHER_TRAFFIC",
    "none",
    ("none", "later", "any"),
    "which steps serve other requests too; `later` leaves out the one that follows a finish",
)
FAILURE_POLICY = param("FAILURE_POLICY", "fail", ("fail", "recompute"), "kv_load_failure_policy")

# Switches. The defaults are the newest release's.
LEASE_SECONDS = param(
    "LEASE_SECONDS", 30, (30, 120, 480), "kv_lease_duration, or VLLM_NIXL_ABORT_REQUEST_TIMEOUT"
)
EXPIRY = param(
    "EXPIRY", "worker", ("worker", "scheduler", "never"), "which half of P gives up on a reader"
)
NOTIFS_BEFORE_EXPIRY = param(
    "NOTIFS_BEFORE_EXPIRY", False, meaning="P reads its notifications before it expires leases"
)
HEARTBEATS = param(
    "HEARTBEATS", True, meaning="D has _send_heartbeats, and checks _is_remote_read_expired"
)
TRACKS_IDS = param("TRACKS_IDS", True, meaning="P reports a release only if in _reqs_to_process")
ABORT_WITHDRAWS_ID = param(
    "ABORT_WITHDRAWS_ID", True, meaning="request_finished adds an aborted id to _reqs_not_processed"
)
WITHDRAWN_LEASE = param(
    "WITHDRAWN_LEASE",
    "asserts",
    ("asserts", "stays", "goes"),
    "what start_load_kv does about the lease of a withdrawn id",
)
ABORT_SENDS_RELEASE = param(
    "ABORT_SENDS_RELEASE", True, meaning="request_finished on D releases what it never read"
)
RELEASE_KEEPS_METADATA = param(
    "RELEASE_KEEPS_METADATA", False, meaning="start_load_kv puts such an id in _recving_metadata"
)
BACKGROUND_HANDSHAKE = param(
    "BACKGROUND_HANDSHAKE", True, meaning="D has _background_nixl_handshake"
)
SURVIVES_FAILED_READ = param(
    "SURVIVES_FAILED_READ", True, meaning="D's worker reports a failed read, and does not raise"
)

# Assumptions that every release needs.
PROMPT_PREFILL_STEPS = assumption(
    "PROMPT_PREFILL_STEPS", "no lease runs out while its heartbeat waits for P's step to end"
)
TIMELY_HEARTBEATS = assumption(
    "TIMELY_HEARTBEATS", "no lease runs out while its heartbeat is in the network"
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

# Assumptions that only older releases need. The others turn them off.
NO_ABORT_BEFORE_ALLOCATION = assumption(
    "NO_ABORT_BEFORE_ALLOCATION", "no request is aborted in P's queue"
)
NO_ABORT_WHILE_PREFILLING = assumption(
    "NO_ABORT_WHILE_PREFILLING", "none is aborted on P from its first forward pass to its last"
)
NO_ABORT_IN_LAST_PASS = assumption(
    "NO_ABORT_IN_LAST_PASS", "none is aborted during its last forward pass on P"
)
NO_ABORT_ACROSS_ANSWER = assumption(
    "NO_ABORT_ACROSS_ANSWER", "no abort reaches P for a request whose hand-off goes on"
)
NO_ABORT_IN_DECODE_QUEUE = assumption("NO_ABORT_IN_DECODE_QUEUE", "none is aborted in D's queue")
NO_ABORT_WHILE_LOADING = assumption("NO_ABORT_WHILE_LOADING", "none is aborted while D loads it")
READS_BEAT_THE_LEASE = assumption("READS_BEAT_THE_LEASE", "no lease ends before its read does")
READS_SUCCEED = assumption("READS_SUCCEED", "no read fails")
