"""Each release's switches, and the assumptions that it can do without."""

from model import release
from spec.vllm.switches import VLLM

Switches = dict[str, bool | int | str]

_0_31: Switches = {"NOTIFS_BEFORE_EXPIRY": True, "BEATS_ON_ARRIVAL": False, "TRACKS_PUSHES": False}
_0_30 = _0_31 | {"EXPIRY_SCANS_ALL": False, "REPORTS_WRITES": False}
_0_29 = _0_31 | {
    "EXPIRY_SCANS_ALL": False,
    "REPORTS_EVERY_WRITE": True,
    "FAILED_WRITE_IS_A_RECV": True,
}
_RELEASES: dict[str, Switches] = {
    "0.29.0": _0_29,
    "0.30.0": _0_30,
    **{f"0.{minor}.0": _0_31 for minor in range(31, 35)},
    "0.35.0": {"WRITES_BEAT_THE_LEASE": False},
}
for name, switches in _RELEASES.items():
    release(name, **VLLM[name], **switches)
