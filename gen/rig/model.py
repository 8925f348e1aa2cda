"""The stand-in for the model: KV whose every value says which tokens it was computed from.

A layer's tensor is indexed [block, head, slot, value]. The last value of each slot is not KV but a
tag: it says who owns the block, by the tokens that its owners keep there. A transfer copies it
along with the rest, and so shows whose block it read at that moment.

A hybrid's cache groups lie over the same memory. So a Mamba state is cut into rows as long as a
slot, and keeps clear of the last value of each.
"""

import abc
import functools
import itertools
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gen.rig import gpu, layouts
from gen.rig.layouts import Layer, Model
from gen.rig.remote import copied

PROMPT_TOKENS = 12  # so that it divides into up to three chunks, and fits in one block
SAMPLED_TOKEN = 7
HEADS, HEAD_SIZE, LAYERS = layouts.HEADS, layouts.HEAD_SIZE, len(Model().layers)
NULL_BLOCK = 0
_DIGESTS = 2**22  # With a value's place added, they are still exact in float32.
_PLACES = 2**14  # in one layer


def prompt_for(name: str, length: int = PROMPT_TOKENS) -> list[int]:
    return [zlib.crc32(f"{name} {position}".encode()) % 1000 + 10 for position in range(length)]


def digests(prompt: Sequence[int], length: int) -> Any:
    """For each position, a positive digest of the tokens up to it, sampled ones included."""
    return _digests(tuple(prompt), -(-length // 64) * 64)[:length]


@functools.lru_cache(maxsize=1024)
def _digests(prompt: tuple[int, ...], length: int) -> Any:
    tokens = (prompt + (SAMPLED_TOKEN,) * length)[:length]
    sums = itertools.accumulate(tokens, lambda crc, t: zlib.crc32(t.to_bytes(4), crc), initial=0)
    return np.array([crc % _DIGESTS + 1 for crc in sums][1:], np.float32)


@copied
@dataclass(frozen=True)
class Work:
    """One request's part of a forward pass: it attends to positions before `start`."""

    request_id: str
    prompt: list[int]
    tables: Sequence[list[int]]  # its blocks in each cache group
    start: int
    end: int
    state_index: int = 0  # the request's row in the runner's tables
    drafts: int = 0  # Its last so many tokens are drafts,
    rejected: int = 0  # and the last so many of those are wrong.
    lookahead: int = 0  # positions past the accepted tokens that the drafter writes
    # If the pass before had drafts, its end and how many it accepted. They say where its state is.
    after_drafts: tuple[int, int] | None = None
    # By group: a position inside the pass, and the block that is to get the Mamba state there.
    checkpoints: Mapping[int, tuple[int, int]] = field(default_factory=dict)

    @property
    def samples(self) -> bool:
        return self.end - self.drafts >= len(self.prompt)

    @property
    def accepted_end(self) -> int:
        return self.end - self.rejected

    @functools.cached_property
    def digests(self) -> Any:
        return digests(self.prompt, self.end + self.lookahead + 1)


@dataclass(frozen=True)
class Values:
    """Some slots of a layer, and what belongs in them."""

    layer: "LayerCache"
    index: tuple[Any, ...]
    values: Any

    def read(self) -> Any:
        return self.layer.array[self.index]

    def are_there(self) -> bool:
        """Whether the slots have this KV, whatever their tags."""
        return bool((self.read() == self.values)[..., :-1].all())

    def as_write(self, target: Any, lanes: slice) -> gpu.Write:
        return target, (*self.index, lanes), self.values[..., lanes]


class LayerCache(abc.ABC):
    """One layer's share of one rank's cache. `blocks` counts the scheduler's, not the kernel's."""

    is_state = False

    def __init__(self, layer: Layer, tensor: Any, group: int, blocks: int, block_size: int) -> None:
        self.layer, self.tensor, self.group, self.block_size = layer, tensor, group, block_size
        self.by_block = tensor.unflatten(
            0, (blocks, -1)
        )  # [block, kernel block, head, slot, value]
        self._places: Any = None  # what is added to a digest for each value

    @property
    def array(self) -> Any:
        """A fresh view, since a connector may move the tensor into shared memory."""
        return gpu.Array(self.by_block) if self.tensor.is_cuda else self.by_block.numpy()

    def shard(self, number: int, rank: int, ranks: int) -> None:
        """Make it this layer of the model, with this rank's share of the heads."""
        self._places = (number * _PLACES + self._share(rank, ranks)).astype(np.float32)

    @abc.abstractmethod
    def attended(self, work: Work, since: int = 0) -> Values:
        """What the pass reads, of the positions from `since` on."""

    @abc.abstractmethod
    def computed(self, work: Work) -> Values:
        """What the pass writes."""

    def loaded(self, work: Work, since: int) -> Values:
        """What a load of the positions from `since` on brings."""
        return self.attended(work, since)

    def whole_block(self, prompt: list[int], block: int, end: int) -> Values:
        """What a block holds once it is computed, if it is the one that ends at this position."""
        table = [block] * -(-end // self.block_size)
        work = Work("", prompt, [table] * (self.group + 1), end, end)
        return self._whole(work)

    @abc.abstractmethod
    def in_use(self, work: Work) -> list[int]:
        """The blocks that the pass needs. A worker's table still has those that are left behind."""

    @abc.abstractmethod
    def _share(self, rank: int, ranks: int) -> Any:
        """The number, among those of all ranks, of each value of a position or a state."""

    def _whole(self, work: Work) -> Values:
        return self.attended(work)


class AttentionCache(LayerCache):
    looks_ahead = False  # A drafter's KV depends on the next token too.

    def attended(self, work: Work, since: int = 0) -> Values:
        return self._values(work, max(since, self._first(work)), work.start)

    def loaded(self, work: Work, since: int) -> Values:
        """All of the block in which a window begins, since a later hit may read it."""
        first = self._first(work) // self.block_size * self.block_size
        return self._values(work, max(since, first), work.start)

    def computed(self, work: Work) -> Values:
        end = work.end
        if self.layer.is_draft:
            room = len(work.tables[self.group]) * self.block_size
            end = max(end, min(work.accepted_end + work.lookahead, room))
        computed = self._values(work, work.start, end)
        computed.values[work.accepted_end - work.start :, :, :-1] *= -1
        return computed

    def in_use(self, work: Work) -> list[int]:
        return work.tables[self.group][self._first(work) // self.block_size :]

    def _whole(self, work: Work) -> Values:
        return self._values(work, work.end - self.block_size, work.end)

    def _first(self, work: Work) -> int:
        return max(0, work.start - self.layer.window + 1) if self.layer.window else 0

    def _share(self, rank: int, ranks: int) -> Any:
        _, heads, _, width = self.tensor.shape
        first = 0 if self.layer.kind == "mla" else rank * heads * width
        return np.arange(first, first + heads * width).reshape(heads, width)

    def _values(self, work: Work, start: int, end: int) -> Values:
        indexes, offsets = np.divmod(np.arange(start, end), self.block_size)
        parts, slots = np.divmod(offsets, self.tensor.shape[2])
        blocks = np.array(work.tables[self.group], int)[indexes]
        shift = int(self.looks_ahead)
        values = work.digests[start + shift : end + shift, None, None] + self._places
        values[..., -1] = work.digests[start:end, None]
        return Values(self, (blocks, parts, slice(None), slots), values)


class StateCache(LayerCache):
    """A block has the state after some number of tokens. The columns are those of vLLM's kernels.

    With prefix caching a state moves along its table. Without, a block has room for all tokens.
    """

    is_state = True
    pieces: Sequence[int] = ()  # the sizes of the runs of values that are each split among ranks

    def attended(self, work: Work, since: int = 0) -> Values:
        if since >= work.start:
            return self._values(work, {})
        return self._values(work, {work.tables[self.group][self._source(work)]: work.start})

    def computed(self, work: Work) -> Values:
        table, size = work.tables[self.group], self.block_size
        first, before_drafts = (work.end - 1) // size, work.end - work.drafts
        states = {table[first + n]: before_drafts + n for n in range(work.drafts + 1)}
        if (boundary := work.accepted_end // size * size) >= before_drafts:
            states[table[boundary // size - 1]] = boundary
        if self.group in work.checkpoints:
            position, block = work.checkpoints[self.group]
            states[block] = position
        computed = self._values(work, states)
        computed.values[np.array(list(states.values())) > work.accepted_end] *= -1
        return computed

    def in_use(self, work: Work) -> list[int]:
        table, first = work.tables[self.group], (work.end - 1) // self.block_size
        return [*([table[self._source(work)]] if work.start else []), *table[first:]]

    def _source(self, work: Work) -> int:
        end, accepted = work.after_drafts or (work.start, 0)
        return (end - 1) // self.block_size + accepted

    def _share(self, rank: int, ranks: int) -> Any:
        whole = np.split(np.arange(sum(self.pieces)), np.cumsum(self.pieces)[:-1])
        share = np.concatenate([piece.reshape(ranks, -1)[rank] for piece in whole])
        return share.reshape(self.by_block.shape[1:])

    def _values(self, work: Work, states: dict[int, int]) -> Values:
        """`states` has, for each block, how many tokens its state is of."""
        after = work.digests[np.array(list(states.values()), int) - 1]
        index = (np.array(list(states), int), *[slice(None)] * 3)
        return Values(self, index, after.reshape(-1, 1, 1, 1, 1) + self._places)


class KVCache:
    """One rank's cache. A bare tensor is taken for a layer of full attention in the first group."""

    def __init__(self, layers: Sequence[Any], rank: int = 0, ranks: int = 1) -> None:
        self.layers: list[LayerCache] = [
            each
            if isinstance(each, LayerCache)
            else AttentionCache(Layer(""), each, 0, each.shape[0], each.shape[2])
            for each in layers
        ]
        self.tensors = [each.tensor for each in self.layers]
        self.states = [each for each in self.layers if each.is_state]
        self.attention = [each for each in self.layers if not each.is_state]
        self.blocks: int = self.layers[0].by_block.shape[0]
        self.block_size: int = self.attention[0].block_size
        self.is_on_gpu: bool = self.tensors[0].is_cuda
        # One layer for each stretch of memory, and attention's if there is one: it is the wider.
        distinct = {each.tensor.data_ptr(): each for each in (*self.states, *self.attention)}
        self._distinct = list(distinct.values())
        self._tagged = [each for each in self._distinct if not each.is_state]
        self.shard(rank, ranks)

    def shard(self, rank: int, ranks: int) -> None:
        for number, layer in enumerate(self.layers):
            layer.shard(number, rank, ranks)

    def block_at(self, address: int) -> int | None:
        """The block whose memory this address is in, if it is in this cache's."""
        for each in self._distinct:
            stride = each.by_block.stride(0) * each.by_block.element_size()
            if 0 <= (block := (address - each.by_block.data_ptr()) // stride) < self.blocks:
                return int(block)
        return None

    def in_use(self, work: Work) -> set[int]:
        return {block for layer in self.layers for block in layer.in_use(work)} - {NULL_BLOCK}

    def written(self, work: Work) -> set[int]:
        return {block for layer in self.layers for block in layer.computed(work).index[0].tolist()}

    def forward(
        self, work: Work, *, is_owner: bool = True, layers: Iterable[LayerCache] | None = None
    ) -> None:
        """A pass whose request has lost its blocks still writes KV, but does not claim them."""
        for layer in self.layers if layers is None else layers:
            # On a GPU a whole pass's KV has come from `kv_writes`, by way of the worker's stream.
            first = -1 if self.is_on_gpu and layers is None else 0
            lanes = slice(first, None if is_owner and not layer.is_state else -1)
            array, index, values = layer.computed(work).as_write(layer.array, lanes)
            array[index] = values

    def kv_writes(self, batch: list[Work]) -> list[gpu.Write]:
        """A pass's writes of KV. They leave out the tags, which are not known until it ends."""
        return [
            layer.computed(work).as_write(layer.by_block, slice(-1))
            for work in batch
            for layer in self.layers
        ]

    def layer_writes(self, batch: list[Work], layer: LayerCache) -> list[gpu.Write]:
        """What `forward` writes in one layer."""
        lanes = slice(-1 if layer.is_state else None)
        return [layer.computed(work).as_write(layer.by_block, lanes) for work in batch]

    def zero(self, blocks: list[int]) -> None:
        """As the runner does, it goes by the attention layers."""
        for each in self._tagged:
            each.array[np.array(blocks, int), ..., :-1] = np.float32(0)

    def copy(self, pairs: Sequence[tuple[int, int]]) -> None:
        """Copy the KV of each first block to the second."""
        sources, targets = np.array(pairs).T
        for array in (each.array for each in self._distinct):
            array[targets, ..., :-1] = array[sources, ..., :-1]

    def fingerprints(self) -> Any:
        """For each block, a number that changes with its KV."""
        # Of numpy's ways to sum around the tags, einsum is the quickest.
        kv = (each.array[..., :-1].view(np.uint32) for each in self._distinct)
        return sum(np.einsum("bkhsv->b", each) for each in kv)

    def tag(self, block: int, owner: Any) -> None:
        """`owner` is one tag, or one for each of the block's positions."""
        for each in self._tagged:
            shape = (each.by_block.shape[1], 1, -1)
            each.array[block, ..., -1] = np.reshape(owner, shape) if np.ndim(owner) else owner

    def tags(self) -> Any:
        """Indexed [block, head of any layer, position]."""
        tags = np.concatenate([each.array[..., -1] for each in self._tagged], axis=2)
        return tags.swapaxes(1, 2).reshape(self.blocks, -1, self.block_size)
