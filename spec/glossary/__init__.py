"""The upstream function and the participants behind each sentence, for citing a trace.

A new or reworded `say` needs a phrase here. Without one it is drawn as a note, with no function.
"""

from spec.glossary import contract, lmcache, mooncake, nixl, offloading
from spec.glossary.vllm_core import glossary

GLOSSARIES = {
    "nixl-pull": glossary(nixl.PULL),
    "nixl-push": glossary(nixl.PUSH),
    "lmcache-mp": glossary(lmcache.PHRASES, "vLLM 0.35.0 and LMCache 0.5.7.post1"),
    "ascend-mooncake": glossary(mooncake.ASCEND, "vLLM 0.35.0 and vllm-ascend 0.13.0"),
    "mooncake": glossary(mooncake.VLLM),
    "offloading": glossary(offloading.PHRASES),
    "multi": glossary([*offloading.MULTI, *nixl.PULL]),
    "contract": glossary(contract.PHRASES, test=contract.test),
}
