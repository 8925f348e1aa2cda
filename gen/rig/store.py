"""What a transport or a built-in adapter knows of its connector's store. LoadedAgain needs it."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gen.rig.engine import Engine


class Store:
    def room(self, engine: Engine) -> int:
        """How many blocks of the prompts that this engine serves its connector is set to keep."""
        return 0

    def stores_answers(self, engine: Engine) -> bool:
        """Whether that room is for the blocks of decoded tokens too."""
        return False

    def chunk_tokens(self, engine: Engine) -> int:
        """How many tokens its connector stores and loads as one."""
        return engine.block_size
