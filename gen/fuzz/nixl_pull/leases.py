"""Estimates P's leases from events outside P. Time is in sixths of a lease."""

from dataclasses import dataclass, field

LEASE_SIXTHS, RENEWAL_SIXTHS = 6, 4


@dataclass
class Leases:
    now: int = 0
    until: dict[str, int] = field(default_factory=dict)  # at least
    heartbeats: dict[str, int] = field(default_factory=dict)  # the last that P may not have read

    @property
    def ending(self) -> list[str]:
        """The requests whose lease may end within the next sixth."""
        return [name for name, end in self.until.items() if end <= self.now + 1]

    def observe(self, signal: str) -> None:
        event, _, name = signal.rpartition(" ")
        if event == "prefill answers":
            self.until[name] = self.now + LEASE_SIXTHS
        elif event == "decode sends heartbeat":
            self.heartbeats[name] = self.now

    def renew(self) -> None:
        """Every rank of P has read every heartbeat."""
        for name, sent in self.heartbeats.items():
            self.until[name] = max(self.until[name], sent + RENEWAL_SIXTHS)
