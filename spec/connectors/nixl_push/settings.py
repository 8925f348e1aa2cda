"""The mechanisms that a scenario can enable, the switches of a release, and the assumptions."""

from model import param
from spec.frame.children import CHILDREN, HAS_CHILDREN
from spec.frame.releases import assumption, on_releases, switch
from spec.frame.sizes import ASYNC, MAX_TOKENS, RETRIES, refuse

ROUTING = param(
    "ROUTING",
    "sequential",
    ("sequential", "concurrent"),
    "whether D gets P's answer, or only P's address and the router's id, without waiting for P",
)
IS_CONCURRENT = ROUTING == "concurrent"
WARM = param("WARM", False, meaning="P and D have always met already")
OTHER_TRAFFIC = param("OTHER_TRAFFIC", False, meaning="steps may serve other requests too")
HANDSHAKES_FAIL = param("HANDSHAKES_FAIL", False, meaning="a handshake may fail")
HANDSHAKES_RECOVER = param(
    "HANDSHAKES_RECOVER", False, meaning="one that is tried again and again succeeds in the end"
)
REUSES_ID = param("REUSES_ID", False, meaning="the client of request b gives it the id of a")
REUSES_TRANSFER_ID = param(
    "REUSES_TRANSFER_ID", False, meaning="the router makes the transfer_id from the client's id"
)
NOTIFS_FAIL = param("NOTIFS_FAIL", False, meaning="nixl may refuse to send a notification")
SLOW_WORLD = param(
    "SLOW_WORLD", True, meaning="time passes even while the router, nixl or a device has work"
)

refuse(MAX_TOKENS > 1 or RETRIES, "MAX_TOKENS or RETRIES")
refuse(REUSES_ID and IS_CONCURRENT, "REUSES_ID with ROUTING=concurrent")
refuse(
    NOTIFS_FAIL and (IS_CONCURRENT or ASYNC != "none"),
    "NOTIFS_FAIL with ROUTING=concurrent or ASYNC",
)

# Switches.
NOTIFS_BEFORE_EXPIRY = switch(
    "NOTIFS_BEFORE_EXPIRY", "P reads its heartbeats before it expires leases", until="0.35.0"
)
BEATS_ON_ARRIVAL = switch(
    "BEATS_ON_ARRIVAL", "_new_heartbeat_reqs gives a new request one between rounds", since="0.35.0"
)
EXPIRY_SCANS_ALL = switch(
    "EXPIRY_SCANS_ALL", "P looks past the oldest lease that has not ended", since="0.31.0"
)
TRACKS_PUSHES = switch(
    "TRACKS_PUSHES", "a write needs its lease, and _inflight_pushes holds that open", since="0.35.0"
)
PAIRS_BY_TRANSFER_ID = switch(
    "PAIRS_BY_TRANSFER_ID",
    "P pairs by the router's transfer_id, not the client's id",
    since="0.36.0",
)
REPORTS_WRITES = param("REPORTS_WRITES", True, meaning="P reports a write's end as sent")
on_releases(since="0.30.0", until="0.31.0", REPORTS_WRITES=False)
REPORTS_EVERY_WRITE = switch(
    "REPORTS_EVERY_WRITE", "it does even if that failed, or its lease has ended", until="0.30.0"
)
FAILED_WRITE_IS_A_RECV = switch(
    "FAILED_WRITE_IS_A_RECV", "P puts a failed write in _failed_recv_reqs", until="0.30.0"
)

# What every release does. The catalogue's mutants turn these off, and some property must fail.
RENEWS_LEASE = param("RENEWS_LEASE", True, meaning="P's _handle_heartbeat moves the lease")
REPEATS_HEARTBEATS = param("REPEATS_HEARTBEATS", True, meaning="D sends a round in every tick")
EXPIRES_LEASES = param("EXPIRES_LEASES", True, meaning="P reports a request whose lease has ended")
KEEPS_EARLY_REGISTRATION = param(
    "KEEPS_EARLY_REGISTRATION", True, meaning="P's writer has _pending_d_registrations"
)

# Fixes that no release has.
FAILS_UNSENT_REGISTRATION = param(
    "FAILS_UNSENT_REGISTRATION",
    False,
    meaning="D fails a load if no rank of P got its registration",
)
BEATS_MATCH_BASE_ID = param(
    "BEATS_MATCH_BASE_ID", False, meaning="P pairs a heartbeat as it does a registration"
)
PAIRS_BY_PREFILL_ID = param(
    "PAIRS_BY_PREFILL_ID",
    False,
    meaning="P's own id, if D has it, replaces the client's in pairing",
)
CHILDREN_HAVE_OWN_IDS = param(
    "CHILDREN_HAVE_OWN_IDS", False, meaning="a child of n > 1 adds its index to the transfer_id"
)
REFUSES_FAILED_WRITES = param(
    "REFUSES_FAILED_WRITES", False, meaning="P tells D of a failed write, and frees its blocks"
)
RETRIES_HANDSHAKE = param(
    "RETRIES_HANDSHAKE", False, meaning="a write or refusal whose handshake fails starts another"
)
ABORT_CANCELS = param("ABORT_CANCELS", False, meaning="D tells P of a request that ends unloaded")
WATCHDOG = param(
    "WATCHDOG",
    "logs",
    ("logs", "fails", "cancels"),
    "what D does with a request at push_registration_timeout",
)
CANCEL_RELEASES_HANDLE = param(
    "CANCEL_RELEASES_HANDLE", False, meaning="P releases a cancelled write's handle, and refuses"
)
CANCELS = ABORT_CANCELS or WATCHDOG == "cancels"
REFUSES = REFUSES_FAILED_WRITES or CANCELS

# Assumptions that every release needs.
NO_ABORT_BEFORE_ANSWER = assumption(
    "NO_ABORT_BEFORE_ANSWER", "no request that has blocks on D is aborted before P has finished it"
)
NO_ABORT_IN_DECODE_QUEUE = assumption("NO_ABORT_IN_DECODE_QUEUE", "none is aborted in D's queue")
NO_ABORT_AFTER_PIN = assumption(
    "NO_ABORT_AFTER_PIN", "no client leaves between the end of the prefill and the hand-off"
)
POSTS_SUCCEED = assumption("POSTS_SUCCEED", "nixl never refuses to post a write")
WRITES_SUCCEED = assumption("WRITES_SUCCEED", "no posted write fails")
PREFILL_REACHES_DECODE = assumption("PREFILL_REACHES_DECODE", "P's handshake with D never fails")
REGISTRATIONS_LEAVE = assumption("REGISTRATIONS_LEAVE", "nixl never refuses to send a registration")
SHORT_DECODE_QUEUE = assumption(
    "SHORT_DECODE_QUEUE",
    "no request whose heartbeats P ignores waits for its write until its lease ends",
)
TIMELY_REGISTRATION = assumption(
    "TIMELY_REGISTRATION", "no fault or stall lets a lease end before its write is posted"
)
SAME_ORDER = assumption(
    "SAME_ORDER",
    "no requests that overtake others on the way to D fill its pool, while those fill P's",
)

# Assumptions that only some releases need.
SENDS_TRANSFER_ID = assumption(
    "SENDS_TRANSFER_ID", "the router gives P and D a transfer_id", since="0.36.0"
)
CHILDREN_WAIT_FOR_PREFILL = assumption(
    "CHILDREN_WAIT_FOR_PREFILL",
    "the registrations of n > 1 do not all reach P before it has pinned the first child",
    since="0.36.0",
)
NO_ID_REUSE_WHILE_HELD = assumption(
    "NO_ID_REUSE_WHILE_HELD",
    "no client reuses the id of a request that an engine still has",
    until="0.36.0",
)
WRITES_BEAT_THE_LEASE = assumption(
    "WRITES_BEAT_THE_LEASE",
    "no fault, stall, abort or ignored heartbeat lets a lease end under a posted write",
    until="0.35.0",
)

LACKS_TRANSFER_ID = PAIRS_BY_TRANSFER_ID and not SENDS_TRANSFER_ID
# Whether a and b have the same value of whatever P pairs by.
SHARE_A_KEY = (
    (REUSES_ID and REUSES_TRANSFER_ID) or (CHILDREN == "samples" and not CHILDREN_HAVE_OWN_IDS)
    if PAIRS_BY_TRANSFER_ID
    else REUSES_ID and not PAIRS_BY_PREFILL_ID
)

refuse(
    HAS_CHILDREN and (REUSES_ID or NOTIFS_FAIL or CANCELS or BEATS_MATCH_BASE_ID),
    "CHILDREN with REUSES_ID, NOTIFS_FAIL, cancels or BEATS_MATCH_BASE_ID",
)
