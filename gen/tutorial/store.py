"""A folder of files that several processes share."""

import hashlib
import os
import uuid
from pathlib import Path
from typing import Any

import torch


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _wait_for_device(layers: list[Any]) -> None:
    """The forward pass has another stream. Events would be faster, and longer."""
    if layers[0].is_cuda:
        torch.cuda.synchronize(layers[0].device)


class Store:
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def mark(self, name: str) -> None:
        (self.folder / name).touch()

    def remove(self, *names: str) -> None:
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    def pin(self, name: str, alias: str) -> bool:
        """Give a file a second name, so that deleting the first cannot take it from a reader."""
        try:
            os.link(self.folder / name, self.folder / alias)
        except FileNotFoundError:
            return False
        return True

    def write(self, name: str, layers: list[Any], blocks: list[int]) -> None:
        """The file appears whole or not at all."""
        _wait_for_device(layers)
        draft = self.folder / f"{uuid.uuid4().hex}.draft"
        torch.save([layer[blocks].cpu() for layer in layers], draft)
        draft.rename(self.folder / name)

    def read(self, name: str, layers: list[Any], blocks: dict[int, int]) -> None:
        """`blocks` says, for each of the file's blocks that is wanted, where it goes."""
        saved = torch.load(self.folder / name, weights_only=True)
        for layer, kv in zip(layers, saved, strict=True):
            layer[list(blocks.values())] = kv[list(blocks)].to(layer.device)
        _wait_for_device(layers)
