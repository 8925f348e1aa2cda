"""The part of greenlet that the rig uses, on threads that take turns: vLLM has no greenlet."""

import contextlib
import queue
import threading
from collections.abc import Callable

_local = threading.local()


class GreenletExit(BaseException):
    pass


def getcurrent() -> "greenlet":
    if not hasattr(_local, "current"):
        _local.current = greenlet(None)
    current: greenlet = _local.current
    return current


class greenlet:
    getcurrent = staticmethod(getcurrent)

    def __init__(self, run: Callable[[], object] | None) -> None:
        """With no `run`, it stands for the thread that is running already."""
        self.parent = getcurrent() if run else None
        self.dead = False
        self._unstarted = run
        self._turns: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def __bool__(self) -> bool:
        return not (self._unstarted or self.dead)

    def switch(self) -> None:
        self._give_turn(None)
        getcurrent()._wait_for_turn()

    def throw(self) -> None:
        self._give_turn(GreenletExit())
        getcurrent()._wait_for_turn()

    def _give_turn(self, error: BaseException | None) -> None:
        if self.dead and self.parent is not None:
            self.parent._give_turn(None if isinstance(error, GreenletExit) else error)
            return
        self._turns.put(error)
        if run := self._unstarted:
            self._unstarted = None
            name = threading.current_thread().name  # Adapters tell a connector's threads by name.
            threading.Thread(target=self._run, args=(run,), name=name, daemon=True).start()

    def _wait_for_turn(self) -> None:
        if (error := self._turns.get()) is not None:
            raise error

    def _run(self, run: Callable[[], object]) -> None:
        _local.current, failure = self, None
        try:
            with contextlib.suppress(GreenletExit):
                self._wait_for_turn()
                run()
        except BaseException as error:
            failure = error
        self.dead = True
        self._give_turn(failure)
