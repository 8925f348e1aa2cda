"""An engine's busy loop, on a greenlet, so that a test can stop it in the middle of a turn."""

from collections.abc import Callable

from greenlet import getcurrent, greenlet


def pause() -> None:
    """Go back to the test, from inside a turn."""
    test = getcurrent().parent
    assert test is not None
    test.switch()


class BusyLoop:
    """All turns share one greenlet: mapping a new one's stack costs as much as an idle turn."""

    def __init__(self, turn: Callable[[], None]) -> None:
        self.is_in_turn = False
        self._turn, self._greenlet = turn, greenlet(self._run)

    def resume(self) -> None:
        """Go on with the turn, or begin one, until it pauses or ends. Raises what it raises."""
        if self._greenlet.dead:
            self._greenlet = greenlet(self._run)
        if not self.is_in_turn:
            self._greenlet.parent = getcurrent()
        self._greenlet.switch()

    def close(self) -> None:
        if self._greenlet:
            self._greenlet.parent = getcurrent()
            self._greenlet.throw()

    def _run(self) -> None:
        while True:
            self.is_in_turn = True
            try:
                self._turn()
            finally:
                self.is_in_turn = False
            pause()
