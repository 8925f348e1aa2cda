"""The connectors that cannot start without their makers' hardware or its libraries."""

from gen.rig.factory.entry import V1, Entry

_MORI = "amd-mori, whose wheel needs ROCm 7, glibc 2.38 and Python 3.12"

ENTRIES = [
    Entry(
        "FlexKVConnectorV1",
        "Not run: all its work is in FlexKV, which is not on PyPI and is built with CUDA.",
        paths=(V1 + "flexkv_connector.py",),
        packages=("flexkv",),
    ),
    Entry(
        "HiSparseConnector",
        "Not run: vLLM refuses it without a CUDA or ROCm GPU, and a model with sparse attention"
        " whose kernels move the KV.",
        paths=(V1 + "hisparse/", "v1/hisparse/"),
    ),
    Entry(
        "MoRIIOConnector",
        f"Not run: it needs AMD GPUs with RDMA or XGMI, and {_MORI}.",
        paths=(V1 + "moriio/",),
        packages=("amd-mori",),
    ),
    Entry(
        "UMBPStoreConnector",
        f"Not run: both its modes keep KV in {_MORI}.",
        paths=(V1 + "umbp/",),
        packages=("amd-mori",),
    ),
]
