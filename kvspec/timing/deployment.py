"""The times that NixlConnector derives on the newest vLLM, and those that an operator knows."""

from dataclasses import dataclass
from fractions import Fraction

from spec.frame.releases import releases_of

# tests/generated/test_lease_timing.py holds these facts against that release.
RELEASE = releases_of("nixl-pull")[-1]
DEFAULT_LEASE = 30
MAX_MARGIN = Fraction(5)  # _KV_BLOCKS_EXPIRY_SAFETY_MARGIN
POLLING_WINDOW = Fraction(1)  # _POLL_ACTIVE_WINDOW_S


@dataclass(frozen=True)
class Deployment:
    """An operator's times, in seconds. The delays are upper limits, and None is no limit."""

    kv_lease_duration: int = DEFAULT_LEASE
    network_delay: Fraction = Fraction(0)
    hand_off: Fraction | None = None  # from P's pin to D's first heartbeat
    heartbeat_lag: Fraction | None = None  # by which a heartbeat that is due may be late
    polls: bool = True

    @property
    def heartbeat_interval(self) -> int:
        return self.kv_lease_duration // 6

    @property
    def extension(self) -> int:
        return self.kv_lease_duration * 2 // 3

    @property
    def margin(self) -> Fraction:
        return min(MAX_MARGIN, Fraction(self.kv_lease_duration, 6))

    @property
    def polling_window(self) -> Fraction | None:
        return POLLING_WINDOW if self.polls else None


# In each, another of the times decides.
EXAMPLES = {
    "default": Deployment(),
    "slow-network": Deployment(network_delay=Fraction(2)),
    "prompt-peers": Deployment(hand_off=Fraction(1), heartbeat_lag=Fraction(1, 2)),
    "short-lease": Deployment(12),
    "polled-lease": Deployment(3),
}
