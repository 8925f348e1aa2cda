# Generated from saved reproductions by `python -m gen`. Do not edit.
# findings.toml says what each is expected to break, and on which releases.
import pytest

from gen.rig.deployment import Deployment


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
