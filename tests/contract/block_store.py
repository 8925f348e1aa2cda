"""A store with a key for each block, in this process's memory. Each subclass has one mistake."""

from dataclasses import dataclass, field

from vllm.distributed import get_tensor_model_parallel_rank
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
    SupportsHMA,
)

from gen.rig.contract import Adapter
from gen.rig.model import SAMPLED_TOKEN
from gen.tutorial.store import key_of

BLOCKS = {}  # by key, and then by rank and layer
NULL_BLOCK = 0


@dataclass
class Plan(KVConnectorMetadata):
    """Each entry is a key, and its block in each cache group."""

    loads: list = field(default_factory=list)
    saves: list = field(default_factory=list)


class BlockStore(KVConnectorBase_V1, SupportsHMA):
    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        if kv_cache_config.has_mamba_layers:
            raise ValueError("BlockStore keeps no recurrent state")
        self.size = vllm_config.cache_config.block_size
        self.ranks = vllm_config.parallel_config.tensor_parallel_size
        self.plan, self.requests, self.first, self.saved = Plan(), {}, {}, {}

    @classmethod
    def requires_piecewise_for_cudagraph(cls, extra_config):
        return True

    def bind_kv_cache_manager(self, manager):
        self.block_ids = manager.get_block_ids

    def extra_keys(self, request, index):
        lora = request.lora_request
        return {
            "salt": request.cache_salt,
            "lora": lora and lora.lora_name,
            "images": [each.identifier for each in request.mm_features],
        }

    def key(self, request, index):
        end = (index + 1) * self.size
        tokens = [*request.all_token_ids, *[SAMPLED_TOKEN] * self.size][:end]
        return key_of(self.hashed(tokens), self.extra_keys(request, index), self.size, self.ranks)

    def hashed(self, tokens):
        return tokens

    def get_num_new_matched_tokens(self, request, computed):
        first = end = self.first[request.request_id] = computed // self.size
        while (end + 1) * self.size < request.num_tokens and self.key(request, end) in BLOCKS:
            end += 1
        return (end - first) * self.size, False

    def update_state_after_alloc(self, request, blocks, tokens):
        first = self.first.pop(request.request_id)
        end = first + tokens // self.size
        self.requests[request.request_id], self.saved[request.request_id] = request, end
        self.plan.loads += self.entries(request, range(first, end))

    def entries(self, request, indexes):
        tables = self.block_ids(request.request_id)
        return [(self.key(request, each), [table[each] for table in tables]) for each in indexes]

    def whole_blocks(self, request, end):
        """Drafts, and tokens that are yet to be sampled, lie beyond num_tokens."""
        return min(end, request.num_tokens) // self.size

    def build_connector_meta(self, scheduler_output):
        for request_id, count in scheduler_output.num_scheduled_tokens.items():
            request = self.requests[request_id]
            end = self.whole_blocks(request, request.num_computed_tokens + count)
            self.plan.saves += self.entries(request, range(self.saved[request_id], end))
            self.saved[request_id] = max(end, self.saved[request_id])
        plan, self.plan = self.plan, Plan()
        return plan

    def request_finished_all_groups(self, request, block_ids):
        for table in (self.requests, self.first, self.saved):
            table.pop(request.request_id, None)
        return False, None

    def register_kv_caches(self, kv_caches):
        config, self.rank = self._kv_cache_config, get_tensor_model_parallel_rank()
        self.layers = [
            (name, group, kv_caches[name].unflatten(0, (config.num_blocks, -1)))
            for group, each in enumerate(config.kv_cache_groups)
            for name in each.layer_names
        ]

    def start_load_kv(self, forward_context, **_):
        for key, blocks in self._get_connector_metadata().loads:
            for name, group, layer in self.layers:
                if blocks[group] != NULL_BLOCK and (self.rank, name) in BLOCKS[key]:
                    layer[blocks[group]] = BLOCKS[key][self.rank, name]

    def wait_for_layer_load(self, layer_name): ...

    def save_kv_layer(self, layer_name, kv_layer, attn_metadata, **_): ...

    def wait_for_save(self):
        for key, blocks in self._get_connector_metadata().saves:
            for name, group, layer in self.saved_layers() if NULL_BLOCK not in blocks else ():
                BLOCKS.setdefault(key, {}).setdefault(
                    (self.rank, name), layer[blocks[group]].clone()
                )

    def saved_layers(self):
        return self.layers


class Promise(Adapter):
    def tokens_kept(self):
        return 10**6


class StoresNothingAfterAHit(BlockStore):
    def update_state_after_alloc(self, request, blocks, tokens):
        super().update_state_after_alloc(request, blocks, tokens)
        self.saved[request.request_id] += 99 * bool(tokens)


class NoSalt(BlockStore):
    def extra_keys(self, request, index):
        return super().extra_keys(request, index) | {"salt": None}


class SaltInTheFirstKeyOnly(BlockStore):
    def extra_keys(self, request, index):
        return super().extra_keys(request, index) | ({"salt": None} if index else {})


class NoAdapter(BlockStore):
    def extra_keys(self, request, index):
        return super().extra_keys(request, index) | {"lora": None}


class NoImages(BlockStore):
    def extra_keys(self, request, index):
        return super().extra_keys(request, index) | {"images": None}


class NoPrefix(BlockStore):
    def hashed(self, tokens):
        return tokens[-self.size :]


class NoRank(BlockStore):
    def register_kv_caches(self, kv_caches):
        super().register_kv_caches(kv_caches)
        self.rank = 0


class SavesHalfComputed(BlockStore):
    def whole_blocks(self, request, end):
        return min(-(-end // self.size), request.num_tokens // self.size)


class SavesOneTokenEarly(BlockStore):
    def whole_blocks(self, request, end):
        end = min(end, request.num_tokens)
        return (end + (end == request.num_tokens)) // self.size


class SavesDrafts(BlockStore):
    def whole_blocks(self, request, end):
        return end // self.size


class SavesOnlyGroupZero(BlockStore):
    def saved_layers(self):
        return [each for each in self.layers if each[1] == 0]


class CountsThePrefixCache(BlockStore):
    def get_num_new_matched_tokens(self, request, computed):
        tokens, _ = super().get_num_new_matched_tokens(request, computed)
        return tokens + computed, False


class LoadsOverTheLocalHit(BlockStore):
    """It counts rightly, and then loads from the prompt's first block."""

    def update_state_after_alloc(self, request, blocks, tokens):
        self.first[request.request_id] = 0
        super().update_state_after_alloc(request, blocks, tokens)


class HitsTheLastToken(BlockStore):
    def get_num_new_matched_tokens(self, request, computed):
        tokens, _ = super().get_num_new_matched_tokens(request, computed)
        end = computed + tokens
        is_whole = end + self.size == request.num_tokens
        return tokens + self.size * (
            is_whole and self.key(request, end // self.size) in BLOCKS
        ), False
