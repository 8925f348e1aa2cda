"""How long a run waits for a connector's threads and peers.

From outside, only the timeout tells a stuck connector from a slow one. So each kind of stall gets
the whole timeout once. When it comes again, it gets twice as long as any wait that has ended well.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType

from gen.rig import causes
from gen.rig.contract.clocks import monotonic, sleep

# What needs no thread must not depend on the machine, so rounds come before seconds.
_QUICK_ROUNDS, _LEAST_ROUNDS, _PAUSE_SECONDS = 8, 32, 0.002


@dataclass
class Patience:
    timeout: float
    _stalls: dict[str, set[CodeType]] = field(default_factory=dict)  # and what the threads ran
    _longest: int = 0  # in rounds

    @property
    def has_run_out(self) -> bool:
        return bool(self._stalls)

    def wait(
        self,
        act: Callable[[], object],
        left: Callable[[], set[str]],
        progress: Callable[[], object] = tuple,
        share: float = 1,
    ) -> bool:
        """Act until nothing is left, and return whether that came.

        `left` names the kinds of thing that are awaited. The time starts anew whenever `progress`
        changes. The wait has this `share` of the timeout.
        """
        rounds, last_rounds, since, reached = 0, 0, monotonic(), progress()
        running: set[CodeType] = set()
        kinds = left()
        while kinds:
            waited = monotonic() - since
            if waited > self.timeout / 2:
                running |= _running()
            if rounds >= _QUICK_ROUNDS + 2 * self._longest and self._is_known(kinds):
                if last_rounds == 2:
                    return False
                last_rounds += 1
                let_threads_run()
            if rounds > _LEAST_ROUNDS and waited > self.timeout * share:
                for kind in kinds if share == 1 else ():
                    self._stalls.setdefault(kind, set()).update(running)
                return False
            if rounds > _QUICK_ROUNDS:
                sleep(_PAUSE_SECONDS)
            act()
            rounds, kinds = rounds + 1, left()
            if (now := progress()) != reached or not kinds:
                self._longest = max(self._longest, rounds)
                rounds, last_rounds, since, reached = 0, 0, monotonic(), now
        return True

    def _is_known(self, kinds: set[str]) -> bool:
        """A thread that does something else than in the earlier stall may just be slow."""
        if not kinds <= self._stalls.keys():
            return False
        return _running() <= set().union(*(self._stalls[kind] for kind in kinds))


def let_threads_run(seconds: float = 0.05) -> None:
    """Return once no other thread is waiting for a core, as one may on a busy machine."""
    import psutil  # It comes with vLLM.

    def wants_a_core(thread: threading.Thread) -> bool:
        try:
            return bool(psutil.Process(thread.native_id).status() == psutil.STATUS_RUNNING)
        except psutil.NoSuchProcess:
            return False

    deadline = monotonic() + seconds
    others = set(threading.enumerate()) - {threading.current_thread()}
    sleep(_PAUSE_SECONDS)
    while any(map(wants_a_core, others)) and monotonic() < deadline:
        sleep(_PAUSE_SECONDS)


def _running() -> set[CodeType]:
    """The connector's functions that other threads are in."""
    with causes.current_frames() as frames:
        del frames[threading.get_ident()]
        stacks = (causes.own_frames(causes.stack(each)) for each in frames.values())
        return {frame.f_code for own in stacks for frame, _ in own}
