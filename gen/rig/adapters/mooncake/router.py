"""Mooncake's proxy. It makes up a transfer id, and sends a request to P and D in either order."""

import itertools
from typing import Any

from gen.rig import environment
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.journal import step
from gen.rig.model import prompt_for
from gen.rig.router import Route, Router, Shape

_SET_SLOTS = 8  # in a small set of CPython's


def _transfer_id(name: str) -> str:
    """P keeps aborted ids in a set. Whatever the hash seed, b's comes out of it before a's."""
    candidates = (f"<transfer {serial} of {name}>" for serial in itertools.count())
    return next(each for each in candidates if (hash(each) + ord(name[0])) % _SET_SLOTS == 0)


class MooncakeRouter(Router):
    def __init__(self, prefill: Engine, decode: Engine, shape: Shape, bootstrap_port: int) -> None:
        super().__init__(prefill, decode, shape)
        self._bootstrap = f"http://{environment.LOOPBACK}:{bootstrap_port}"
        self.transfer_ids: dict[str, str] = {}  # by the name of the request that it was made for
        self.submitted: set[str] = set()
        self.lost: set[str] = set()
        self.stopping: set[str] = set()

    @step
    def stop_at_once(self, name: str) -> None:
        """Before `submit`: the token that P will sample is one of the client's stop tokens."""
        self.stopping.add(name)

    @step
    def submit(self, name: str, transfer_of: str | None = None) -> None:  # type: ignore[override]
        """Send P its half. With `transfer_of`, the request shares that one's transfer id."""
        route = self._find(name, transfer_of)
        if name in self.submitted | self.lost:
            raise RigError(f"the router has sent {name!r} to P already")
        self.submitted.add(name)
        params: dict[str, Any] = {"do_remote_decode": True, "do_remote_prefill": False}
        params["transfer_id"] = self._id_of(name)
        self._prefill.add(name, route.prompt, params, stops=name in self.stopping)

    @step
    def hand_off(self, name: str, transfer_of: str | None = None) -> None:
        """Send D its half, whether or not P has its own."""
        self._find(name, transfer_of)
        super().hand_off(name)

    @step
    def lose(self, name: str) -> None:
        """In place of `submit`: the request never reaches P's engine."""
        self._route(name)
        if name in self.unsent:
            self.journal.has_fault = True
            self.lost.add(name)

    def params_of(self, name: str) -> dict[str, Any]:
        return {
            "do_remote_decode": False,
            "do_remote_prefill": True,
            "remote_bootstrap_addr": self._bootstrap,
            "remote_engine_id": self._prefill.worker.config.kv_transfer_config.engine_id,
            "transfer_id": self._id_of(name),
        }

    @property
    def unsent(self) -> list[str]:
        """The requests that P has yet to get."""
        return sorted(self.routes.keys() - self.submitted - self.lost)

    def _id_of(self, name: str) -> str:
        source = self.routes[name].source
        return self.transfer_ids.setdefault(source, _transfer_id(source))

    def _find(self, name: str, transfer_of: str | None) -> Route:
        shared = self.shape.shared_blocks * self._prefill.worker.block_size
        prompt = prompt_for("the shared prefix", shared) + prompt_for(name, self.shape.own_tokens)
        route = Route(transfer_of or name, prompt, self.shape.decode_tokens)
        return self.routes.setdefault(name, route)
