"""What all actions share."""

from spec.connectors.nixl_push.state import State


def is_up(s: State) -> bool:
    """A crash ends the behaviour."""
    return not s.history.crashed


def forget(s: State) -> None:
    """Clear the KV that nobody will look at again, so that states that differ only so are one."""
    s.decode.pool.overwrite_free_blocks()
    if all(push.source is None for push in s.pushes):
        s.prefill.pool.overwrite_free_blocks()
