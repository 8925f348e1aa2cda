"""What only a connector's author can do for the rig."""

from typing import Any

from gen.rig.deployment import Deployment


class Adapter:
    """Override any of these. Each test gets an instance of its own."""

    def use_deployment(self, deployment: Deployment) -> None:
        """Called before `configure`, if the test runs under a deployment."""

    def configure(self, config: dict[str, Any], loads: str) -> None:
        """Change the config of the next engine. The test is about "sync" or "async" loads."""

    def attach(self, scheduler_half: Any, worker_half: Any) -> None:
        """An engine has been built. From now on, hold back its background transfers.

        A hook that waits for a transfer must still get it.
        """

    def attach_ranks(self, scheduler_half: Any, worker_halves: list[Any]) -> None:
        """Override this in place of `attach` to get all of an engine's ranks at once."""
        for worker_half in worker_halves:
            self.attach(scheduler_half, worker_half)

    def release(self, request_id: str) -> None:
        """Let the request's transfers end, of those that are being held."""

    def fail(self, request_id: str) -> bool:
        """Make the request's load fail, if it is being held. The rig does not go by the answer."""
        return False

    def fail_next_load(self, request_id: str) -> bool:
        """Make the request's synchronous load fail when it comes."""
        return False

    def pass_timeouts(self) -> bool:
        """Move the connector's clock past its timeouts. Says whether it could."""
        return False

    def count_locks(self) -> int | None:
        """How many locks or jobs the peer has for this test, if that can be told."""
        return None

    def tokens_kept(self) -> int:
        """How many tokens of new prompts the store surely keeps. LoadedAgain holds it to that."""
        return 0

    def tokens_per_key(self) -> int | None:
        """How many it stores and loads as one, if that is not a block."""
        return None

    def close(self) -> None:
        """The engines have been shut down."""

    def overrides(self, method: str) -> bool:
        """Whether the adapter tries. What it achieves is for the rig to see."""
        return getattr(getattr(self, method), "__func__", None) is not getattr(Adapter, method)
