# Generated from saved reproductions by `python -m gen`. Do not edit.
# findings.toml says what each is expected to break, and on which releases.
import pytest

from gen.rig.deployment import Deployment


@pytest.mark.connector("nixl-pull")
@pytest.mark.deployment_finding("full-load-drops-window-edge")
def test_full_load_drops_window_edge(cluster):
    """A request that loads its whole prompt must keep the sliding window of its last token,
    which it computes again.
    """
    cluster.deployment = Deployment(model="sliding", prompt_tokens=63)
    cluster.start()  # 1
    cluster.settle()  # 2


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
        small_tier=True,
        prompt_tokens=64,
        fault=("batch_write", 2, "fails"),
    )
    cluster.start()  # 1
    cluster.warm_up("a")  # 2
    cluster.router.submit("a")  # 3
    cluster.catch_up(a="finished")  # 4
    cluster.router.submit("b", own_tokens=33)  # 5
    cluster.router.submit("c", own_tokens=33)  # 6
    cluster.router.submit("d", own_tokens=33)  # 7
    cluster.settle()  # 8
