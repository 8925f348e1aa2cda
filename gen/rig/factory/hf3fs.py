"""The connector for DeepSeek's 3FS file system."""

from gen.rig.deployment import Deployment
from gen.rig.factory.entry import V1, Entry


def _unsupported(deployment: Deployment) -> str | None:
    return "it takes only one cache group" if "mamba" in deployment.model else None


ENTRIES = [
    Entry(
        "HF3FSKVConnector",
        "Background stores and loads, with its metadata server and vLLM's file client in place of"
        " 3FS. Its two Triton kernels have stand-ins.",
        paths=(V1 + "hf3fs/",),
        configs={"hf3fs": {"kv_connector": "HF3FSKVConnector", "kv_role": "kv_both"}},
        adapter="gen.rig.adapters.hf3fs.adapter:HF3FSAdapter",
        stand_ins="gen.rig.adapters.hf3fs.stand_ins:install",
        calls=dict.fromkeys(("batch_read", "batch_write"), ("fails",))
        | dict.fromkeys(
            (
                "batch_key_exists",
                "allocate_pages_for_keys",
                "confirm_write_for_keys",
                "get_key_locations",
            ),
            ("raises", "down"),
        ),
        unsupported=_unsupported,
    )
]
