"""Each release's switches, and the assumptions that it can do without."""

from model import release
from spec.vllm.switches import VLLM

Switches = dict[str, bool | int | str]


def _without(*assumptions: str) -> Switches:
    return dict.fromkeys(assumptions, False)


_FIXED_TIMEOUT: Switches = {
    "HEARTBEATS": False,
    "CHECKS_LEASE": False,
    "UNIQUE_IDS": False,
    "NOTIFS_BEFORE_EXPIRY": True,
    "SURVIVES_FAILED_READ": False,
    "LEASE_SECONDS": 480,
}
_NO_TIMEOUT: Switches = _FIXED_TIMEOUT | {
    "EXPIRY": "never",
    "TRACKS_IDS": False,
    "ABORT_WITHDRAWS_ID": False,
    "ABORT_SENDS_RELEASE": False,
    "BACKGROUND_HANDSHAKE": False,
    **_without("NO_ABORT_WHILE_PREFILLING"),
}
_0_11_0: Switches = _FIXED_TIMEOUT | {
    "LEASE_SECONDS": 120,
    "ABORT_WITHDRAWS_ID": False,
    # It could do without NO_ABORT_IN_DECODE_QUEUE, but its traces must run on the next releases.
    **_without("NO_ABORT_BEFORE_ALLOCATION"),
}
_SINCE_0_11_1 = _without(
    "NO_ABORT_BEFORE_ALLOCATION", "NO_ABORT_WHILE_PREFILLING", "NO_ABORT_ACROSS_ANSWER"
)
_0_11_1: Switches = _FIXED_TIMEOUT | _SINCE_0_11_1 | {"RELEASE_KEEPS_METADATA": True}
_SINCE_0_29 = _SINCE_0_11_1 | _without(
    "NO_ABORT_IN_LAST_PASS", "NO_ABORT_WHILE_LOADING", "NO_ID_REUSE_WHILE_HELD", "READS_SUCCEED"
)
_SINCE_0_30 = _SINCE_0_29 | _without("NO_ABORT_IN_DECODE_QUEUE", "ONLY_LAST_HANDLE_FAILS")
_0_31_0: Switches = {
    "FORGETS_DEAD_PEER": False,
    "BEATS_ON_ARRIVAL": False,
    "CHECKS_LEASE": False,
    "NOTIFS_BEFORE_EXPIRY": True,
}
_0_30_0 = _0_31_0 | {"EXPIRY_SCANS_ALL": False}
_0_29_0 = _0_30_0 | {"FAILURE_AWAITS_HANDLES": False, "RELEASE_KEEPS_METADATA": True}

_RELEASES = {
    "0.9.0.1": _NO_TIMEOUT,
    "0.9.1": _NO_TIMEOUT | _without("NO_ABORT_BEFORE_ALLOCATION"),
    "0.11.0": _0_11_0,
    "0.11.1": _0_11_1,
    "0.12.0": _0_11_1,
    "0.13.0": _0_11_1 | _without("NO_ABORT_IN_LAST_PASS"),
    "0.29.0": _0_29_0 | _SINCE_0_29,
    "0.30.0": _0_30_0 | _SINCE_0_30,
    "0.31.0": _0_31_0 | _SINCE_0_30,
    "0.32.0": _0_31_0 | _SINCE_0_30,
    "0.33.0": _0_31_0 | _SINCE_0_30,
    "0.34.0": _0_31_0 | _SINCE_0_30,
    "0.35.0": _SINCE_0_30 | _without("READS_BEAT_THE_LEASE"),
}
for name, switches in _RELEASES.items():
    release(name, **VLLM[name], **switches)


def since(first: str) -> list[str]:
    names = list(_RELEASES)
    return names[names.index(first) :]
