# Generated from saved reproductions by `python -m gen`. Do not edit.
# findings.toml says what each is expected to break, and on which releases.
import pytest

from gen.rig.deployment import Deployment


@pytest.mark.connector("DecodeBenchConnector:decode-bench")
@pytest.mark.deployment_finding("bench-fills-other-blocks")
def test_bench_fills_other_blocks(cluster):
    """Where the kernel's blocks are smaller than the scheduler's, a block id is taken for the
    kernel's, so the fill misses the request's slots and overwrites other blocks.
    """
    cluster.deployment = Deployment(kernel_block_size=16)
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("full-load-drops-window-edge")
def test_full_load_drops_window_edge(cluster):
    """A request that loads its whole prompt must keep the sliding window of its last token,
    which it computes again.
    """
    cluster.deployment = Deployment(model="sliding", prompt_tokens=63)
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("window-edge-at-other-lengths")
def test_window_edge_at_other_lengths(cluster):
    """A load of a whole prompt loses one slot of its last token's window whenever that window
    begins in a block's last slot, whatever the sizes of prompt, window and block.
    """
    cluster.deployment = Deployment(model="sliding:33,full", prompt_tokens=64)
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("load-with-drafts-never-fits")
def test_load_with_drafts_never_fits(cluster):
    """With speculative decoding, a load into an empty pool that just holds max_model_len must
    not wait for ever for one more block.
    """
    cluster.deployment = Deployment(speculative_method="ngram", small_pool=True)
    cluster.start()  # 1
    cluster.router.submit("a", own_tokens=132)  # 2
    cluster.settle()  # 3


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("attention-hit-hides-missing-state")
def test_attention_hit_hides_missing_state(cluster):
    """If D's prefix cache has the attention blocks of all that P computed, but no Mamba state
    there, the connector is told of that hit and offers nothing. The scheduler then drops the
    hit without asking again, and D prefills the prompt itself. Upstream's thread is about the
    same fallback with a store.
    """
    cluster.deployment = Deployment(model="mamba")
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.prefill.step()  # 3
    cluster.prefill.step()  # 4
    cluster.router.hand_off("a")  # 5
    cluster.decode.step()  # 6
    cluster.router.submit("b", own_tokens=65, prompt="a")  # 7
    cluster.settle()  # 8


@pytest.mark.connector("ExampleConnector:example")
@pytest.mark.deployment_finding("example-ignores-salt")
def test_example_ignores_salt(cluster):
    """A request must not hit what was stored under another cache_salt. A folder's name hashes
    only the tokens and the images.
    """
    cluster.deployment = Deployment(extra_key="cache_salt")
    cluster.start(pair=False, loads="sync", room=1, decode_tokens=1)  # 1
    cluster.settle()  # 2


@pytest.mark.connector("ExampleConnector:example")
@pytest.mark.deployment_finding("example-ignores-adapter")
def test_example_ignores_adapter(cluster):
    """A request must not load KV that another LoRA adapter computed."""
    cluster.deployment = Deployment(extra_key="lora")
    cluster.start(pair=False, loads="sync", room=1, decode_tokens=1)  # 1
    cluster.settle()  # 2


@pytest.mark.connector("ExampleConnector:example")
@pytest.mark.deployment_finding("example-stores-uncomputed-chunks")
def test_example_stores_uncomputed_chunks(cluster):
    """A prompt must not be stored after its first chunk, and then count as a whole hit."""
    cluster.deployment = Deployment(max_num_batched_tokens=48)
    cluster.start(pair=False, loads="sync", room=1, decode_tokens=1)  # 1
    cluster.settle()  # 2


@pytest.mark.connector("ExampleConnector:example")
@pytest.mark.deployment_finding("example-ranks-share-a-file")
def test_example_ranks_share_a_file(cluster):
    """Each rank must load its own heads. A file's name has no rank, so all load those of the
    last to write.
    """
    cluster.deployment = Deployment(tensor_parallel_size=(2, 2))
    cluster.start(pair=False, loads="sync", room=1, decode_tokens=1)  # 1
    cluster.settle()  # 2


@pytest.mark.connector("ExampleConnector:example")
@pytest.mark.deployment_finding("example-ignores-kernel-blocks")
def test_example_ignores_kernel_blocks(cluster):
    """A layer whose kernel has smaller blocks than the scheduler must be indexed by those."""
    cluster.deployment = Deployment(kernel_block_size=16)
    cluster.start(pair=False, loads="sync", room=1, decode_tokens=1)  # 1
    cluster.settle()  # 2


@pytest.mark.connector("ExampleConnector:example")
@pytest.mark.deployment_finding("example-dies-of-a-failed-save")
def test_example_dies_of_a_failed_save(cluster):
    """A full disk must cost a store, and not the engine."""
    cluster.deployment = Deployment(fault=("save_file", 1, "raises"))
    cluster.start(pair=False, loads="sync", room=1, decode_tokens=1)  # 1
    cluster.settle()  # 2


@pytest.mark.connector("HF3FSKVConnector:hf3fs")
@pytest.mark.deployment_finding("hf3fs-failed-load-is-decoded")
def test_hf3fs_failed_load_is_decoded(cluster):
    """A load that fails is reported as received with no block flagged, so the request decodes
    from blocks that were never filled.
    """
    cluster.deployment = Deployment()
    cluster.start()  # 1
    cluster.warm_up("a")  # 2
    cluster.router.submit("a")  # 3
    cluster.catch_up(a="loading")  # 4
    cluster.transfers.fail("a")  # 5
    cluster.settle()  # 6


@pytest.mark.connector("HF3FSKVConnector:hf3fs")
@pytest.mark.deployment_finding("hf3fs-failed-read-is-decoded")
def test_hf3fs_failed_read_is_decoded(cluster):
    """The same follows from a failed read of the file, or from a metadata server that goes away
    after the lookup.
    """
    cluster.deployment = Deployment(fault=("batch_read", 1, "fails"))
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("HF3FSKVConnector:hf3fs")
@pytest.mark.deployment_finding("hf3fs-abort-during-load-reported-twice")
def test_hf3fs_abort_during_load_reported_twice(cluster):
    """A request aborted during its load is reported as sent, which frees its blocks under the
    load, and also as received, which kills the engine.
    """
    cluster.deployment = Deployment()
    cluster.start()  # 1
    cluster.warm_up("a")  # 2
    cluster.router.submit("a")  # 3
    cluster.catch_up(a="loading")  # 4
    cluster.router.abort("a")  # 5
    cluster.settle()  # 6


@pytest.mark.connector("HF3FSKVConnector:hf3fs")
@pytest.mark.deployment_finding("hf3fs-keys-are-only-tokens")
def test_hf3fs_keys_are_only_tokens(cluster):
    """A block's key is a hash of its tokens alone, so a request loads the KV of another LoRA
    adapter or another image.
    """
    cluster.deployment = Deployment(extra_key="lora")
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("HF3FSKVConnector:hf3fs")
@pytest.mark.deployment_finding("hf3fs-ignores-salt")
def test_hf3fs_ignores_salt(cluster):
    """A request hits what was stored under another cache_salt."""
    cluster.deployment = Deployment(extra_key="cache_salt")
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("HF3FSKVConnector:hf3fs")
@pytest.mark.deployment_finding("hf3fs-takes-kernel-blocks-for-pages")
def test_hf3fs_takes_kernel_blocks_for_pages(cluster):
    """Where the kernel's blocks are smaller than the scheduler's, a block id is taken for the
    kernel's, so saves and loads copy the slots of other blocks.
    """
    cluster.deployment = Deployment(kernel_block_size=16)
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("HF3FSKVConnector:hf3fs")
@pytest.mark.deployment_finding("hf3fs-failed-write-frees-a-stored-page")
def test_hf3fs_failed_write_frees_a_stored_page(cluster):
    """If saving a stored block again fails, its page is freed while its key still names it.
    Another block gets the page, and the key then loads that block's KV.
    """
    cluster.deployment = Deployment(
        enable_prefix_caching=False,
        small_tier=True,
        prompt_tokens=64,
        fault=("batch_write", 2, "fails"),
    )
    cluster.start()  # 1
    cluster.warm_up("a")  # 2
    cluster.router.submit("a")  # 3
    cluster.catch_up(a="finished")  # 4
    cluster.transfers.finish("a")  # 5
    cluster.router.submit("b", own_tokens=33)  # 6
    cluster.router.submit("c", own_tokens=33)  # 7
    cluster.router.submit("d", own_tokens=33)  # 8
    cluster.router.submit("e", own_tokens=33)  # 9
    cluster.router.submit("f", own_tokens=33)  # 10
    cluster.router.submit("g", own_tokens=33)  # 11
    cluster.router.submit("h", own_tokens=33)  # 12
    cluster.catch_up(h="finished")  # 13
    cluster.transfers.finish("h")  # 14
    cluster.router.submit("i", prompt="a", own_tokens=65)  # 15
    cluster.settle()  # 16


@pytest.mark.connector("HF3FSKVConnector:hf3fs")
@pytest.mark.deployment_finding("hf3fs-saves-a-preempted-block")
def test_hf3fs_saves_a_preempted_block(cluster):
    """A preemption does not wait for the save thread, which may then store another request's KV
    under the preempted one's keys.
    """
    cluster.deployment = Deployment(async_scheduling=False, enable_prefix_caching=False)
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.engine.step()  # 3
    cluster.engine.preempt()  # 4
    cluster.router.abort("a")  # 5
    cluster.router.submit("b")  # 6
    cluster.settle()  # 7


@pytest.mark.connector("lmcache-mp")
@pytest.mark.deployment_finding("lmcache-mp-keys-omit-adapter")
def test_lmcache_mp_keys_omit_adapter(cluster):
    """A chunk's key has its tokens and its salt alone, so a request loads the KV of another LoRA
    adapter or another image.
    """
    cluster.deployment = Deployment(extra_key="lora")
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("lmcache-mp")
@pytest.mark.deployment_finding("lmcache-mp-unlocks-without-salt")
def test_lmcache_mp_unlocks_without_salt(cluster):
    """The chunks of a hit that the prefix cache has too are unlocked under no salt, so a salted
    request's stay locked until their TTL.
    """
    cluster.deployment = Deployment(extra_key="cache_salt")
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("lmcache-mp")
@pytest.mark.deployment_finding("lmcache-mp-lost-load-is-decoded")
def test_lmcache_mp_lost_load_is_decoded(cluster):
    """A load whose reply times out is reported as received, and the request decodes from blocks
    that were never filled.
    """
    cluster.deployment = Deployment(fault=("PREPARE_RETRIEVE", 1, "raises"))
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("lmcache-mp")
@pytest.mark.deployment_finding("lmcache-mp-keeps-sent-ids")
def test_lmcache_mp_keeps_sent_ids(cluster):
    """Under every deployment the worker keeps the id of each request that it has reported as
    sent.
    """
    cluster.deployment = Deployment()
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("lmcache-mp")
@pytest.mark.deployment_finding("lmcache-mp-abort-reported-twice")
def test_lmcache_mp_abort_reported_twice(cluster):
    """With async scheduling a request that is aborted a step after its lookup is reported as
    received and as sent.
    """
    cluster.deployment = Deployment()
    cluster.start()  # 1
    cluster.warm_up("a")  # 2
    cluster.router.submit("a")  # 3
    cluster.engine.schedule()  # 4
    cluster.router.abort("a")  # 5
    cluster.settle()  # 6


@pytest.mark.connector("LMCacheConnectorV1:lmcache")
@pytest.mark.deployment_finding("lmcache-second-step-crashes")
def test_lmcache_second_step_crashes(cluster):
    """LMCache reads a field that vLLM no longer has, so any request's second step kills the
    engine.
    """
    cluster.deployment = Deployment(options={"avoids_lmcache_bugs": False})
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("LMCacheConnectorV1:lmcache")
@pytest.mark.deployment_finding("lmcache-abort-crashes")
def test_lmcache_abort_crashes(cluster):
    """The scheduler's half asserts that it has the worker's cache engine, so any abort kills the
    engine.
    """
    cluster.deployment = Deployment(options={"avoids_lmcache_bugs": False})
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.router.abort("a")  # 3
    cluster.settle()  # 4


@pytest.mark.connector("LMCacheConnectorV1:lmcache")
@pytest.mark.deployment_finding("lmcache-keys-omit-adapter")
def test_lmcache_keys_omit_adapter(cluster):
    """A chunk's key has no LoRA adapter, so a request loads the KV of another."""
    cluster.deployment = Deployment(extra_key="lora")
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("LMCacheConnectorV1:lmcache")
@pytest.mark.deployment_finding("lmcache-ignores-salt")
def test_lmcache_ignores_salt(cluster):
    """A request hits what was stored under another cache_salt."""
    cluster.deployment = Deployment(extra_key="cache_salt")
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("LMCacheConnectorV1:lmcache")
@pytest.mark.deployment_finding("lmcache-full-hit-is-not-loaded")
def test_lmcache_full_hit_is_not_loaded(cluster):
    """A hit on all but one token runs as a full CUDA graph, whose context has no attention
    metadata. LMCache then loads nothing, and the request decodes from blocks that were never
    filled.
    """
    cluster.deployment = Deployment(options={"avoids_lmcache_bugs": False})
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("LMCacheConnectorV1:lmcache")
@pytest.mark.deployment_finding("lmcache-keeps-aborted-lookups")
def test_lmcache_keeps_aborted_lookups(cluster):
    """A request that is aborted between its lookup and its allocation stays in three of the
    scheduler's tables for ever, and its hit stays pinned.
    """
    cluster.deployment = Deployment(small_pool=True)
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.router.submit("b")  # 3
    cluster.catch_up(b="looked_up")  # 4
    cluster.router.abort("b")  # 5
    cluster.settle()  # 6


@pytest.mark.connector("MooncakePullConnector:mooncake-pull")
@pytest.mark.deployment_finding("mooncake-pull-drops-checksums")
def test_mooncake_pull_drops_checksums(cluster):
    """With KV checksums every load of the pull connector fails, since P never sends them to D."""
    cluster.deployment = Deployment(enable_kv_checksum=True)
    cluster.start(pair=True)  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("MooncakeConnector:mooncake-layerwise")
@pytest.mark.deployment_finding("mooncake-layerwise-drops-checksums")
def test_mooncake_layerwise_drops_checksums(cluster):
    """With KV checksums every load fails in layerwise mode, since P's ack does not have them."""
    cluster.deployment = Deployment(enable_kv_checksum=True)
    cluster.start(pair=True)  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("mooncake")
@pytest.mark.deployment_finding("mooncake-layerwise-tours-drop-checksums")
def test_mooncake_layerwise_tours_drop_checksums(cluster):
    """With KV checksums every load of a layerwise tour fails."""
    cluster.deployment = Deployment(enable_kv_checksum=True)
    cluster.start(transfer_mode="layerwise")  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("MooncakeConnector:mooncake-request")
@pytest.mark.deployment_finding("mooncake-accepts-unequal-blocks")
def test_mooncake_accepts_unequal_blocks(cluster):
    """If only the kernel's blocks are equally large, P writes at its own block size: D gets the
    wrong KV, and other blocks are overwritten. The other modes refuse such a peer.
    """
    cluster.deployment = Deployment(block_size=(32, 64), kernel_block_size=16)
    cluster.start(pair=True)  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("MooncakeConnector:mooncake-request")
@pytest.mark.deployment_finding("mooncake-splits-mamba-state-by-bytes")
def test_mooncake_splits_mamba_state_by_bytes(cluster):
    """Between unequal ranks a Mamba state is split as if it were heads, so D decodes from a
    scrambled one. Only layerwise mode refuses such a peer.
    """
    cluster.deployment = Deployment(model="mamba", tensor_parallel_size=(1, 2))
    cluster.start(pair=True)  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("MooncakePullConnector:mooncake-pull")
@pytest.mark.deployment_finding("mooncake-samples-share-a-transfer-id")
def test_mooncake_samples_share_a_transfer_id(cluster):
    """In every mode the children of n > 1 have one transfer id, so P keeps blocks for ever and
    loads fail. A layerwise P can die of it.
    """
    cluster.deployment = Deployment(n=2)
    cluster.start(pair=True)  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("MooncakeConnector:mooncake-layerwise")
@pytest.mark.deployment_finding("mooncake-failed-write-kills-prefill")
def test_mooncake_failed_write_kills_prefill(cluster):
    """In layerwise mode a write that fails or raises kills P's engine."""
    cluster.deployment = Deployment(fault=("batch_transfer_sync_write", 1, "fails"))
    cluster.start(pair=True)  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("mooncake")
@pytest.mark.deployment_finding("mooncake-failed-transfer-kills-prefill")
def test_mooncake_failed_transfer_kills_prefill(cluster):
    """In layerwise mode P's engine dies as well when a test's step fails a write."""
    cluster.deployment = Deployment(async_scheduling=False)
    cluster.start(transfer_mode="layerwise")  # 1
    cluster.router.submit("a")  # 2
    cluster.router.hand_off("a")  # 3
    cluster.decode.step()  # 4
    cluster.network.deliver_pulls()  # 5
    cluster.prefill.step()  # 6
    cluster.network.fail_transfer("a")  # 7
    cluster.settle()  # 8


@pytest.mark.connector("MooncakeConnector:mooncake-layerwise")
@pytest.mark.deployment_finding("mooncake-preemption-kills-prefill")
def test_mooncake_preemption_kills_prefill(cluster):
    """A layerwise P dies when it preempts, whether for a reset or for a full pool."""
    cluster.deployment = Deployment(max_num_batched_tokens=32)
    cluster.start(pair=True)  # 1
    cluster.router.submit("a")  # 2
    cluster.prefill.step()  # 3
    cluster.prefill.preempt()  # 4
    cluster.settle()  # 5


@pytest.mark.connector("MooncakeConnector:mooncake-request")
@pytest.mark.deployment_finding("mooncake-rejection-leaves-placeholder")
def test_mooncake_rejection_leaves_placeholder(cluster):
    """The rejection of a request whose transfer has ended leaves a placeholder in P's table for
    ever.
    """
    cluster.deployment = Deployment()
    cluster.start(pair=True)  # 1
    cluster.router.submit("a")  # 2
    cluster.catch_up(a="finished")  # 3
    cluster.router.hand_off("a", stream=False)  # 4
    cluster.catch_up(a="loaded")  # 5
    cluster.router.abort("a")  # 6
    cluster.router.reject("a")  # 7
    cluster.settle()  # 8


@pytest.mark.connector("MooncakeStoreConnector:mooncake-store")
@pytest.mark.deployment_finding("mooncake-store-keys-omit-rank-count")
def test_mooncake_store_keys_omit_rank_count(cluster):
    """Without store_tp_size, engines with other numbers of ranks have the same keys for objects
    of other sizes. One hits what the other stored, and its request fails where it should
    miss.
    """
    cluster.deployment = Deployment(tensor_parallel_size=(2, 1))
    cluster.start(pair=True)  # 1
    cluster.router.submit("a")  # 2
    cluster.catch_up(a="finished")  # 3
    cluster.transfers.finish("a")  # 4
    cluster.router.hand_off("a")  # 5
    cluster.settle()  # 6


@pytest.mark.connector("MooncakeConnector:mooncake-request")
@pytest.mark.deployment_finding("mooncake-raising-write-pins-hold")
def test_mooncake_raising_write_pins_hold(cluster):
    """A write that raises leaves its hold counted as being sent, so the hold never expires."""
    cluster.deployment = Deployment(fault=("batch_transfer_sync_write", 1, "raises"))
    cluster.start(pair=True)  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("MooncakeConnector:mooncake-layerwise")
@pytest.mark.deployment_finding("mooncake-release-fails-other-pulls")
def test_mooncake_release_fails_other_pulls(cluster):
    """Under the contract too, the release of a request that needs no KV fails the other pulls of
    its message.
    """
    cluster.deployment = Deployment()
    cluster.start(pair=True, room=2)  # 1
    cluster.router.submit("b")  # 2
    cluster.router.hand_off("a")  # 3
    cluster.router.abort("a")  # 4
    cluster.settle()  # 5


@pytest.mark.connector("MooncakePullConnector:mooncake-pull")
@pytest.mark.deployment_finding("mooncake-pull-waits-for-its-message")
def test_mooncake_pull_waits_for_its_message(cluster):
    """A read that has ended is reported only with the last pull of its message. If P never gets
    that request, the others wait out its timeout. With the patch a failed read still waits.
    """
    cluster.deployment = Deployment()
    cluster.start(pair=True, room=2)  # 1
    cluster.router.hand_off("a")  # 2
    cluster.router.hand_off("b")  # 3
    cluster.router.lose("b")  # 4
    cluster.catch_up(a="loading")  # 5
    cluster.router.abort("a")  # 6
    cluster.settle()  # 7


@pytest.mark.connector("MultiConnector:mooncake-with-store")
@pytest.mark.deployment_finding("mooncake-layerwise-holds-a-loading-request")
def test_mooncake_layerwise_holds_a_loading_request(cluster):
    """A layerwise P reports a request as sent that was aborted while another connector loaded
    it, or whose load failed. That can free its blocks under the load, and the later of the
    two reports kills P. By the source the patch is not enough beside a connector that holds
    finished requests, as P drops that one's reports.
    """
    cluster.deployment = Deployment()
    cluster.start(pair=True)  # 1
    cluster.warm_up("a")  # 2
    cluster.router.submit("a")  # 3
    cluster.catch_up(a="loading")  # 4
    cluster.router.abort("a")  # 5
    cluster.prefill.step()  # 6
    cluster.settle()  # 7


@pytest.mark.connector("mooncake")
@pytest.mark.deployment_finding("mooncake-raising-write-fails-its-message")
def test_mooncake_raising_write_fails_its_message(cluster):
    """A write that raises also fails the other pulls of its message, which still wait for their
    prefill. One that returns an error fails only its own. The real engine was not seen to
    raise.
    """
    cluster.deployment = Deployment(
        max_num_batched_tokens=48,
        fault=("batch_transfer_sync_write", 1, "raises"),
    )
    cluster.start(decode_blocks=2, prefill_blocks=2, transfer_mode="request")  # 1
    cluster.router.submit("a")  # 2
    cluster.router.submit("b")  # 3
    cluster.settle()  # 4


@pytest.mark.connector("mooncake")
@pytest.mark.deployment_finding("mooncake-layerwise-compares-max-model-len")
def test_mooncake_layerwise_compares_max_model_len(cluster):
    """Without prefix caching a Mamba layer's block size is max_model_len, which a layerwise P
    compares with D's. If those differ, both start and every load fails with `Incompatible
    cache semantics`, though the states are alike. Request mode serves such a pair.
    """
    cluster.deployment = Deployment(model="mamba", enable_prefix_caching=False)
    cluster.start(transfer_mode="layerwise", prefill_blocks=2)  # 1
    cluster.settle()  # 2


@pytest.mark.connector("MultiConnector:multi-nixl")
@pytest.mark.deployment_finding("release-overtakes-save-count")
def test_release_overtakes_save_count(cluster):
    """P's worker learns how many children hold a request only with the step after its finish. If
    D's release comes sooner, it frees the blocks under the other child's save, which can then
    store another request's KV. That takes worker processes, and a step in flight that
    outlasts the hand-off and the read, or a poll between steps.
    """
    cluster.deployment = Deployment()
    cluster.start(pair=True, room=2)  # 1
    cluster.router.submit("a")  # 2
    cluster.prefill.step()  # 3
    cluster.prefill.step()  # 4
    cluster.router.hand_off("a")  # 5
    cluster.decode.step()  # 6
    cluster.decode.step()  # 7
    cluster.transfers.finish("a")  # 8
    cluster.prefill.step()  # 9
    cluster.settle()  # 10


@pytest.mark.connector("MultiConnector:multi-nixl")
@pytest.mark.deployment_finding("failed-read-strands-cached-prompt")
def test_failed_read_strands_cached_prompt(cluster):
    """After a failed read, a request that the other child has must not wait for ever for its own
    reserved blocks.
    """
    cluster.deployment = Deployment(
        kv_load_failure_policy="recompute",
        small_pool=True,
        fault=("check_xfer_state", 2, "down"),
    )
    cluster.start(pair=True, loads="async", room=1, decode_tokens=1)  # 1
    cluster.settle()  # 2


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("host-buffer-misses-later-chunks")
def test_host_buffer_misses_later_chunks(cluster):
    """With host buffers P copies a block out only in the step that allocates it, so D gets none
    of the KV that a later chunk of the prefill adds to it. It takes no race and no fault.
    """
    cluster.deployment = Deployment(max_num_batched_tokens=48, options={"host_buffers": True})
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("host-buffer-misses-lookahead-blocks")
def test_host_buffer_misses_lookahead_blocks(cluster):
    """EAGLE's lookahead allocates a block before the chunk that fills it, so with host buffers D
    gets none of that block's KV.
    """
    cluster.deployment = Deployment(
        max_num_batched_tokens=32,
        speculative_method="eagle",
        options={"host_buffers": True},
    )
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("nixl-push")
@pytest.mark.deployment_finding("host-buffer-misses-split-state")
def test_host_buffer_misses_split_state(cluster):
    """The scheduler also splits a Mamba prefill that fits its budget, at a shared prefix. With
    drafts the next chunk's state goes to a block that is already allocated, so with host
    buffers D does not get it.
    """
    cluster.deployment = Deployment(
        model="mamba",
        speculative_method="ngram",
        options={"host_buffers": True},
    )
    cluster.start(decode_blocks=4, prefill_blocks=1, routing="sequential")  # 1
    cluster.router.submit("b")  # 2
    cluster.prefill.submit_other_traffic()  # 3
    cluster.router.submit("f", prompt="b")  # 4
    cluster.settle()  # 5


@pytest.mark.connector("nixl-push")
@pytest.mark.deployment_finding("host-buffer-misses-split-attention")
def test_host_buffer_misses_split_attention(cluster):
    """With host buffers and EAGLE, a Mamba prefill that is split at a shared prefix also leaves
    D without some of attention's and the drafter's KV.
    """
    cluster.deployment = Deployment(
        model="mamba",
        speculative_method="eagle",
        small_pool=True,
        options={"host_buffers": True},
    )
    cluster.start(decode_blocks=4, prefill_blocks=3, routing="sequential")  # 1
    cluster.router.submit("a")  # 2
    cluster.prefill.submit_other_traffic(count=1, max_tokens=6)  # 3
    cluster.router.submit("b", own_tokens=12)  # 4
    cluster.router.submit("c", prompt="b")  # 5
    cluster.router.submit("e", own_tokens=12, prompt="b")  # 6
    cluster.router.submit("f", prompt="a")  # 7
    cluster.settle()  # 8


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("host-buffer-strands-second-turn")
def test_host_buffer_strands_second_turn(cluster):
    """With host buffers and bidirectional transfer, P waits for ever for a second turn's read,
    which it never starts.
    """
    cluster.deployment = Deployment(options={"host_buffers": True, "bidirectional": True})
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("queued-second-turn-releases-nothing")
def test_queued_second_turn_releases_nothing(cluster):
    """When a second turn is aborted in P's queue, P does not release the first turn's blocks,
    and D keeps them for decoder_kv_blocks_ttl: 480 s by default.
    """
    cluster.deployment = Deployment(
        async_scheduling=False,
        prompt_tokens=32,
        max_tokens=1,
        options={"bidirectional": True},
    )
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.prefill.step()  # 3
    cluster.prefill.step()  # 4
    cluster.router.hand_off("a")  # 5
    cluster.decode.step()  # 6
    cluster.network.complete_handshakes()  # 7
    cluster.decode.step()  # 8
    cluster.network.move_bytes()  # 9
    cluster.network.deliver_notifications()  # 10
    cluster.decode.step()  # 11
    cluster.decode.step()  # 12
    cluster.decode.step()  # 13
    cluster.prefill.step()  # 14
    cluster.router.submit("b", own_tokens=4, follows="a")  # 15
    cluster.prefill.step()  # 16
    cluster.network.complete_handshakes()  # 17
    cluster.prefill.step()  # 18
    cluster.network.deliver_notifications()  # 19
    cluster.decode.step()  # 20
    cluster.router.hand_off("b")  # 21
    cluster.decode.step()  # 22
    cluster.network.move_bytes()  # 23
    cluster.decode.step()  # 24
    cluster.decode.step()  # 25
    cluster.router.submit("c", own_tokens=4, follows="b")  # 26
    cluster.router.abort("c")  # 27
    cluster.settle()  # 28


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("backoff-outlasts-idleness")
def test_backoff_outlasts_idleness(cluster):
    """After two lost connections D backs off from P for a second, but looks at the time only
    after a step's reads. If it was idle meanwhile, its next request fails, however late it
    comes.
    """
    cluster.deployment = Deployment(async_scheduling=False)
    cluster.start()  # 1
    cluster.network.fail_next_post(disconnects=True)  # 2
    cluster.router.submit("a")  # 3
    cluster.prefill.step()  # 4
    cluster.router.hand_off("a")  # 5
    cluster.decode.step()  # 6
    cluster.network.complete_handshakes()  # 7
    cluster.decode.step()  # 8
    cluster.decode.step()  # 9
    cluster.network.fail_next_post(disconnects=True)  # 10
    cluster.router.submit("b")  # 11
    cluster.prefill.step()  # 12
    cluster.router.hand_off("b")  # 13
    cluster.decode.step()  # 14
    cluster.network.complete_handshakes()  # 15
    cluster.decode.step()  # 16
    cluster.decode.step()  # 17
    cluster.wait(lease_sixths=7)  # 18
    cluster.router.submit("c")  # 19
    cluster.settle()  # 20


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("samples-wait-out-leases")
def test_samples_wait_out_leases(cluster):
    """With n = 2, D releases only the child whose parameters P answered with, and the other
    waits out its lease.
    """
    cluster.deployment = Deployment(n=2)
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("NixlConnector:nixl-pull")
@pytest.mark.deployment_finding("late-sample-reads-released-blocks")
def test_late_sample_reads_released_blocks(cluster):
    """With n = 2 both children read one child's blocks on P. The first to end releases them, so
    the other can get another request's KV.
    """
    cluster.deployment = Deployment(small_pool=True, n=2)
    cluster.start(pair=True, room=2)  # 1
    cluster.router.submit("a")  # 2
    cluster.router.submit("b")  # 3
    cluster.decode.submit_other_traffic(count=1, max_tokens=20)  # 4
    cluster.settle()  # 5


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("second-turn-reads-drafted-state")
def test_second_turn_reads_drafted_state(cluster):
    """If D's last step accepted a draft, the Mamba state after it is in that draft's slot. D
    offers the slot before, so P begins the second turn from a state that lacks a token.
    """
    cluster.deployment = Deployment(
        model="mamba",
        async_scheduling=False,
        enable_prefix_caching=False,
        speculative_method="ngram",
        options={"bidirectional": True},
    )
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("second-turn-reads-drafts-in-flight")
def test_second_turn_reads_drafts_in_flight(cluster):
    """With async scheduling D counts the drafts of a step in flight among a finished turn's
    tokens, so P takes their KV for that of the client's next words.
    """
    cluster.deployment = Deployment(speculative_method="eagle", options={"bidirectional": True})
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("host-buffer-mixes-groups-ids")
def test_host_buffer_mixes_groups_ids(cluster):
    """With host buffers P copies every group's blocks out of every layer. The ids of attention's
    smaller kernel blocks run past the end of a Mamba layer, and P dies.
    """
    cluster.deployment = Deployment(
        model="mamba",
        kernel_block_size=16,
        small_pool=True,
        options={"host_buffers": True},
    )
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("host-buffer-chunks-fail-checksums")
def test_host_buffer_chunks_fail_checksums(cluster):
    """KV checksums notice what a host buffer lacks, so D prefills the prompt again."""
    cluster.deployment = Deployment(
        model="mamba",
        max_num_batched_tokens=32,
        speculative_method="ngram",
        kv_load_failure_policy="recompute",
        enable_kv_checksum=True,
        options={"host_buffers": True},
    )
    cluster.start()  # 1
    cluster.warm_up()  # 2
    cluster.settle()  # 3


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("host-buffer-is-short-of-a-page")
def test_host_buffer_is_short_of_a_page(cluster):
    """With host buffers, an engine of a Mamba model must start. nixl refuses its descriptors,
    which run past the buffers.
    """
    cluster.deployment = Deployment(model="mamba", options={"host_buffers": True})
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("preempted-second-turn-never-ends")
def test_preempted_second_turn_never_ends(cluster):
    """A second turn that P preempts is again promised D's KV, but P reads only once for a
    request, so it waits for ever.
    """
    cluster.deployment = Deployment(
        async_scheduling=False,
        max_num_batched_tokens=32,
        prompt_tokens=32,
        max_tokens=1,
        options={"bidirectional": True},
    )
    cluster.start()  # 1
    cluster.router.submit("a", own_tokens=20)  # 2
    cluster.prefill.step()  # 3
    cluster.router.hand_off("a")  # 4
    cluster.decode.step()  # 5
    cluster.network.complete_handshakes()  # 6
    cluster.decode.step()  # 7
    cluster.network.move_bytes()  # 8
    cluster.network.deliver_notifications()  # 9
    cluster.decode.step()  # 10
    cluster.decode.step()  # 11
    cluster.decode.step()  # 12
    cluster.prefill.step()  # 13
    cluster.router.submit("b", own_tokens=40, follows="a")  # 14
    cluster.prefill.step()  # 15
    cluster.network.complete_handshakes()  # 16
    cluster.prefill.step()  # 17
    cluster.network.move_bytes()  # 18
    cluster.prefill.step()  # 19
    cluster.prefill.step()  # 20
    cluster.prefill.preempt()  # 21
    cluster.settle()  # 22


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("recomputed-second-turn-never-ends")
def test_recomputed_second_turn_never_ends(cluster):
    """A second turn whose read has failed must be computed, and not wait for another read."""
    cluster.deployment = Deployment(
        kv_load_failure_policy="recompute",
        options={"bidirectional": True},
    )
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("nixl-push")
@pytest.mark.deployment_finding("second-rank-leaves-registration")
def test_second_rank_leaves_registration(cluster):
    """If D has more ranks than P, each of them registers. P writes for the first, and keeps the
    other registrations for ever.
    """
    cluster.deployment = Deployment(tensor_parallel_size=(1, 2))
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("nixl-push")
@pytest.mark.deployment_finding("completion-overtakes-handshake")
def test_completion_overtakes_handshake(cluster):
    """If D has more ranks than P, one rank's registration makes P write to all. A rank that
    hears of that before its own handshake has ended raises KeyError, and D dies.
    """
    cluster.deployment = Deployment(async_scheduling=False, tensor_parallel_size=(1, 2))
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.prefill.step()  # 3
    cluster.prefill.step()  # 4
    cluster.router.hand_off("a")  # 5
    cluster.decode.step()  # 6
    cluster.network.run_writer("decode")  # 7
    cluster.network.complete_handshakes(rank=0)  # 8
    cluster.network.run_writer("decode")  # 9
    cluster.network.deliver_notifications()  # 10
    cluster.network.run_writer("prefill")  # 11
    cluster.network.complete_handshakes(rank=0)  # 12
    cluster.network.run_writer("prefill")  # 13
    cluster.network.move_bytes("a")  # 14
    cluster.network.deliver_notifications()  # 15
    cluster.decode.step()  # 16
    cluster.network.run_writer("decode")  # 17
    cluster.decode.step()  # 18
    cluster.settle()  # 19


@pytest.mark.connector("nixl-push")
@pytest.mark.deployment_finding("full-hit-tells-nobody")
def test_full_hit_tells_nobody(cluster):
    """If D's prefix cache has all that P computed, D sends no registration. P waits out the
    lease, and D's worker keeps an entry for ever.
    """
    cluster.deployment = Deployment(model="mamba", async_scheduling=False, prompt_tokens=65)
    cluster.start()  # 1
    cluster.warm_up()  # 2
    cluster.router.submit("a")  # 3
    cluster.prefill.step()  # 4
    cluster.prefill.step()  # 5
    cluster.router.hand_off("a")  # 6
    cluster.decode.step()  # 7
    cluster.network.run_writer("decode")  # 8
    cluster.network.deliver_notifications()  # 9
    cluster.network.run_writer("prefill")  # 10
    cluster.network.move_bytes("a")  # 11
    cluster.network.deliver_notifications()  # 12
    cluster.decode.step()  # 13
    cluster.network.run_writer("decode")  # 14
    cluster.decode.step()  # 15
    cluster.decode.step()  # 16
    cluster.decode.step()  # 17
    cluster.router.submit("b", prompt="a")  # 18
    cluster.settle()  # 19


@pytest.mark.connector("nixl-push")
@pytest.mark.deployment_finding("faulty-call-strands-request")
def test_faulty_call_strands_request(cluster):
    """Whichever call fails between D's registration and the end of P's write, D is not told, and
    both keep the request's blocks for ever.
    """
    cluster.deployment = Deployment(fault=("make_prepped_xfer", 1, "raises"))
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("NixlPushConnector:nixl-push")
@pytest.mark.deployment_finding("failed-push-never-ends")
def test_failed_push_never_ends(cluster):
    """D never hears that a write has failed."""
    cluster.deployment = Deployment()
    cluster.start(pair=True)  # 1
    cluster.router.submit("a")  # 2
    cluster.prefill.step()  # 3
    cluster.prefill.step()  # 4
    cluster.router.hand_off("a")  # 5
    cluster.decode.step()  # 6
    cluster.transfers.fail("a")  # 7
    cluster.settle()  # 8


@pytest.mark.connector("NixlPushConnector:nixl-push")
@pytest.mark.deployment_finding("unread-push-waits-for-lease")
def test_unread_push_waits_for_lease(cluster):
    """P waits out the lease of a request that D aborts before it has registered."""
    cluster.deployment = Deployment()
    cluster.start(pair=True)  # 1
    cluster.router.submit("a")  # 2
    cluster.prefill.step()  # 3
    cluster.prefill.step()  # 4
    cluster.router.hand_off("a")  # 5
    cluster.router.abort("a")  # 6
    cluster.settle()  # 7


@pytest.mark.connector("NixlPushConnector:nixl-push")
@pytest.mark.deployment_finding("rejected-push-stays-in-worker")
def test_rejected_push_stays_in_worker(cluster):
    """D's worker keeps an entry for each rejection, and P is not told of one."""
    cluster.deployment = Deployment()
    cluster.start(pair=True)  # 1
    cluster.router.submit("a")  # 2
    cluster.prefill.step()  # 3
    cluster.prefill.step()  # 4
    cluster.router.reject("a")  # 5
    cluster.settle()  # 6


@pytest.mark.connector("nixl-push")
@pytest.mark.deployment_finding("pushed-samples-share-an-id")
def test_pushed_samples_share_an_id(cluster):
    """With n = 2, one child's registration can overwrite the other's, which then waits for ever."""
    cluster.deployment = Deployment(n=2)
    cluster.start(routing="concurrent")  # 1
    cluster.warm_up()  # 2
    cluster.router.submit("a")  # 3
    cluster.router.hand_off("a")  # 4
    cluster.decode.step()  # 5
    cluster.decode.step()  # 6
    cluster.network.run_writer("decode")  # 7
    cluster.network.deliver_notifications()  # 8
    cluster.prefill.step()  # 9
    cluster.network.run_writer("prefill")  # 10
    cluster.settle()  # 11


@pytest.mark.connector("nixl-push")
@pytest.mark.deployment_finding("queued-sample-loses-its-lease")
def test_queued_sample_loses_its_lease(cluster):
    """With n = 2, heartbeats renew only one child's lease. If the other waits for a block on D
    until its own ends, it never ends, and P keeps its sibling.
    """
    cluster.deployment = Deployment(
        enable_prefix_caching=False,
        max_num_batched_tokens=48,
        tensor_parallel_size=(2, 1),
        small_pool=True,
        prompt_tokens=63,
        max_tokens=1,
        local_hit=True,
        n=2,
    )
    cluster.start()  # 1
    cluster.warm_up()  # 2
    cluster.router.submit("a")  # 3
    cluster.prefill.step()  # 4
    cluster.prefill.step()  # 5
    cluster.prefill.step()  # 6
    cluster.network.run_writer("prefill")  # 7
    cluster.wait(lease_sixths=2)  # 8
    cluster.router.hand_off("a")  # 9
    cluster.decode.step()  # 10
    cluster.network.run_writer("decode")  # 11
    cluster.network.deliver_notifications()  # 12
    cluster.network.run_writer("prefill")  # 13
    cluster.prefill.step()  # 14
    cluster.wait(lease_sixths=4)  # 15
    cluster.prefill.step()  # 16
    cluster.settle()  # 17


@pytest.mark.connector("nixl-push")
@pytest.mark.deployment_finding("lost-registration-strands-blocks")
def test_lost_registration_strands_blocks(cluster):
    """D has no deadline that ends a load. If the network loses its registration, or the
    notification of P's write, it keeps the request's blocks for ever, and its heartbeats keep
    those that P still holds.
    """
    cluster.deployment = Deployment(async_scheduling=False)
    cluster.start(decode_blocks=4, prefill_blocks=2, routing="concurrent")  # 1
    cluster.router.hand_off("b")  # 2
    cluster.decode.step()  # 3
    cluster.network.complete_handshakes()  # 4
    cluster.network.run_writer("decode")  # 5
    cluster.network.lose_notifications()  # 6
    cluster.settle()  # 7


@pytest.mark.connector("nixl-push")
@pytest.mark.deployment_finding("refused-write-outlasts-abort")
def test_refused_write_outlasts_abort(cluster):
    """If nixl refuses P's write, D keeps the request's blocks for ever, even once its client has
    left.
    """
    cluster.deployment = Deployment()
    cluster.start(decode_blocks=2, prefill_blocks=3, routing="sequential")  # 1
    cluster.router.submit("a")  # 2
    cluster.prefill.step()  # 3
    cluster.prefill.step()  # 4
    cluster.router.hand_off("a")  # 5
    cluster.decode.begin_step()  # 6
    cluster.router.abort("a")  # 7
    cluster.network.fail_next_post()  # 8
    cluster.settle()  # 9


@pytest.mark.connector("offloading")
@pytest.mark.deployment_finding("flush-raises-failed-write")
def test_flush_raises_failed_write(cluster):
    """A failed write to a file must cost one store. If a preemption or a reused block flushes
    that store, the error stops the engine.
    """
    cluster.deployment = Deployment(fault=("store", 1, "raises"), options={"tier": "fs"})
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.engine.step()  # 3
    cluster.engine.step()  # 4
    cluster.engine.preempt()  # 5
    cluster.settle()  # 6


@pytest.mark.connector("offloading")
@pytest.mark.deployment_finding("offload-limit-asserts-on-tail")
def test_offload_limit_asserts_on_tail(cluster):
    """A client whose max_offload_tokens ends before its prompt's partial Mamba block must not
    stop the engine.
    """
    cluster.deployment = Deployment(
        model="mamba",
        external_hit="partial",
        options={"prefix_match_unit": 16},
    )
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("OffloadingConnector:offloading")
@pytest.mark.deployment_finding("mamba-hit-overdraws-the-pool")
def test_mamba_hit_overdraws_the_pool(cluster):
    """The scheduler does not count the block that takes a loaded Mamba state, so in a nearly
    full pool it admits the request and dies.
    """
    cluster.deployment = Deployment(model="mamba", small_pool=True, small_tier=True)
    cluster.start(pair=False, loads="sync", room=1, decode_tokens=1)  # 1
    cluster.settle()  # 2


@pytest.mark.connector("offloading")
@pytest.mark.deployment_finding("deferred-hit-is-evicted")
def test_deferred_hit_is_evicted(cluster):
    """A hit whose load the scheduler defers, as it does with HiSparse, must stay in the CPU
    tier. Nothing pins it, so a store of the same step evicts it and the engine dies. The rig
    turns the deferral on, and runs no HiSparse.
    """
    cluster.deployment = Deployment(small_tier=True, options={"defer_async_loads": True})
    cluster.start(blocks=3)  # 1
    cluster.warm_up("a")  # 2
    cluster.router.submit("b", own_tokens=12)  # 3
    cluster.engine.step()  # 4
    cluster.router.submit("a")  # 5
    cluster.router.submit("c")  # 6
    cluster.engine.step()  # 7
    cluster.settle()  # 8


@pytest.mark.connector("offloading")
@pytest.mark.deployment_finding("deferred-hit-leaves-first-tier")
def test_deferred_hit_leaves_first_tier(cluster):
    """The CPU tier in front of files does not pin a hit whose load is deferred either."""
    cluster.deployment = Deployment(
        small_tier=True,
        options={"defer_async_loads": True, "tier": "tiering"},
    )
    cluster.start(blocks=3)  # 1
    cluster.warm_up("a")  # 2
    cluster.router.submit("b", own_tokens=12)  # 3
    cluster.router.submit("c")  # 4
    cluster.engine.step()  # 5
    cluster.router.submit("a")  # 6
    cluster.engine.step()  # 7
    cluster.settle()  # 8


@pytest.mark.connector("offloading")
@pytest.mark.deployment_finding("promotions-evict-their-own-hit")
def test_promotions_evict_their_own_hit(cluster):
    """A hit in the files that does not fit in the CPU tier must be cut short. Each chunk that is
    promoted evicts another of the hit, and the request waits for ever.
    """
    cluster.deployment = Deployment(small_tier=True, options={"tier": "tiering"})
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("offloading")
@pytest.mark.deployment_finding("refused-reset-forgets-requests")
def test_refused_reset_forgets_requests(cluster):
    """After a store has timed out, the CPU tier refuses a reset of the cache. By then the
    scheduler has dropped finished requests that still have jobs, and the next report of one
    stops the engine. The patch replaces that deliberate refusal with a reset that keeps the
    quarantined chunks out.
    """
    cluster.deployment = Deployment(
        async_scheduling=False,
        max_tokens=1,
        options={"reset_connector": True},
    )
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.engine.step()  # 3
    cluster.engine.step()  # 4
    cluster.copier.time_out_stores()  # 5
    cluster.engine.step()  # 6
    cluster.router.submit("b")  # 7
    cluster.engine.step()  # 8
    cluster.engine.preempt()  # 9
    cluster.settle()  # 10


@pytest.mark.connector("offloading")
@pytest.mark.deployment_finding("lookup-wants-unstored-window-chunk")
def test_lookup_wants_unstored_window_chunk(cluster):
    """A sliding window of whole chunks and one more token, such as Cohere2's 4097, must be able
    to hit. With sparse retention, the default, the lookup wants one chunk more than is
    stored, so a prompt that is longer than the window never loads. The patch drops a lower
    bound that vllm-project/vllm#56709 kept on purpose.
    """
    cluster.deployment = Deployment(model="sliding:33,full")
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("offloading")
@pytest.mark.deployment_finding("lookup-trusts-first-ranks-file")
def test_lookup_trusts_first_ranks_file(cluster):
    """A chunk whose write failed on one rank must miss. The lookup asks only for the first
    rank's file, so the load fails, and a synchronous one stops the engine.
    """
    cluster.deployment = Deployment(
        tensor_parallel_size=(2, 2),
        fault=("store", 2, "fails"),
        options={"tier": "fs", "sync_load_budget_bytes": 1073741824},
    )
    cluster.start(blocks=2, tier_chunks=2, decode_tokens=2, failure_policy="fail")  # 1
    cluster.settle()  # 2


@pytest.mark.connector("offloading")
@pytest.mark.deployment_finding("mamba-state-misses-the-chunk")
def test_mamba_state_misses_the_chunk(cluster):
    """With several blocks a chunk, a prefill keeps its Mamba state at its last whole block, and
    Offloading stores one only at a chunk's end. Where those differ, it stores the attention
    chunks with no state, and the same prompt then misses.
    """
    cluster.deployment = Deployment(model="mamba", options={"blocks_per_chunk": 2})
    cluster.start()  # 1
    cluster.router.submit("a")  # 2
    cluster.settle()  # 3


@pytest.mark.connector("SimpleCPUOffloadConnector:simple-cpu-offload")
@pytest.mark.deployment_finding("failed-write-kills-disk-thread")
def test_failed_write_kills_disk_thread(cluster):
    """A full disk must cost one store. The thread that writes dies instead, and every later
    store pins its blocks for good.
    """
    cluster.deployment = Deployment(
        fault=("pwritev", 1, "raises"),
        options={"kv_offload_backend": "disk"},
    )
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("SimpleCPUOffloadConnector:simple-cpu-offload")
@pytest.mark.deployment_finding("failed-read-kills-disk-thread")
def test_failed_read_kills_disk_thread(cluster):
    """A read error must fail one load. The thread that reads dies instead, and every request
    that hits waits for ever.
    """
    cluster.deployment = Deployment(
        fault=("preadv", 1, "raises"),
        options={"kv_offload_backend": "disk"},
    )
    cluster.start()  # 1
    cluster.settle()  # 2


@pytest.mark.connector("SimpleCPUOffloadConnector:simple-cpu-offload")
@pytest.mark.deployment_finding("lazy-stores-evict-each-other")
def test_lazy_stores_evict_each_other(cluster):
    """With lazy_offload and a tier of fewer tokens than two batches, an idle engine must come to
    rest. Each store evicts a block that the next step stores again, so it copies for ever.
    The patch has a cost: a step that only allocates loads then stores nothing.
    """
    cluster.deployment = Deployment(small_tier=True, options={"lazy_offload": True})
    cluster.start(room=2)  # 1
    cluster.warm_up("a")  # 2
    cluster.router.submit("b")  # 3
    cluster.router.submit("c", own_tokens=33)  # 4
    cluster.settle()  # 5


@pytest.mark.connector("SimpleCPUOffloadConnector:simple-cpu-offload")
@pytest.mark.deployment_finding("abort-drops-deferred-load")
def test_abort_drops_deferred_load(cluster):
    """An abort just after a deferred load is allocated must not drop that load unreported, or
    its blocks are never freed. Only HiSparse defers loads, and this connector cannot copy its
    host pool, so no real engine does this yet.
    """
    cluster.deployment = Deployment(options={"defer_async_loads": True})
    cluster.start(room=2)  # 1
    cluster.warm_up("a")  # 2
    cluster.router.submit("b")  # 3
    cluster.engine.step()  # 4
    cluster.router.submit("a")  # 5
    cluster.engine.step()  # 6
    cluster.router.abort("a")  # 7
    cluster.settle()  # 8
