"""Connectors that keep a prompt's first block in memory, and differ in when they load it."""

from dataclasses import dataclass, field

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
)

BLOCK = 32
STORED = {}


@dataclass
class Plan(KVConnectorMetadata):
    loads: dict = field(default_factory=dict)  # from tokens to their block
    saves: dict = field(default_factory=dict)


class LoadsAtStart(KVConnectorBase_V1):
    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        self.plan = Plan()

    def get_num_new_matched_tokens(self, request, computed):
        tokens = request.prompt_token_ids
        return BLOCK * (len(tokens) > BLOCK and tuple(tokens[:BLOCK]) in STORED), False

    def update_state_after_alloc(self, request, blocks, tokens):
        jobs = self.plan.loads if tokens else self.plan.saves
        if len(request.prompt_token_ids) > BLOCK:
            jobs[tuple(request.prompt_token_ids[:BLOCK])] = blocks.get_block_ids()[0][0]

    def build_connector_meta(self, scheduler_output):
        plan, self.plan = self.plan, Plan()
        return plan

    def register_kv_caches(self, kv_caches):
        self.layers = kv_caches

    def load(self, plan, *names):
        for key, block in plan.loads.items():
            for name in names:
                self.layers[name][block] = STORED[key][name]

    def start_load_kv(self, forward_context, **keywords):
        self.load(self._get_connector_metadata(), *self.layers)

    def wait_for_layer_load(self, layer_name):
        pass

    def save_kv_layer(self, *_):
        pass

    def wait_for_save(self):
        for key, block in self._get_connector_metadata().saves.items():
            STORED[key] = {name: layer[block].clone() for name, layer in self.layers.items()}


class LoadsByLayer(LoadsAtStart):
    def start_load_kv(self, forward_context, **keywords):
        pass

    def wait_for_layer_load(self, layer_name):
        self.load(self._get_connector_metadata(), layer_name)


class SaysItLoadsByLayer(LoadsByLayer):
    @classmethod
    def requires_piecewise_for_cudagraph(cls, extra_config):
        return True


class NeedsTheContext(LoadsAtStart):
    def start_load_kv(self, forward_context, **keywords):
        if forward_context.attn_metadata is not None:
            super().start_load_kv(forward_context)


class LoadsBeforeZeroing(LoadsAtStart):
    def start_load_kv(self, forward_context, **keywords):
        pass

    def handle_preemptions(self, plan):
        self.load(plan, *self.layers)
