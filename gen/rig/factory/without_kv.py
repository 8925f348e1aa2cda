"""The connectors that by design load no real KV."""

from collections.abc import Callable

from gen.rig.deployment import Deployment
from gen.rig.factory.entry import V1, Entry

_FILLS = "Loads no real KV. Its lifecycle is judged, and that it fills just the slots of its hit."


def _decode_bench(deployment: Deployment) -> str | None:
    return (
        "it makes its hits up, whatever the salt" if deployment.extra_key == "cache_salt" else None
    )


def _prefill_bench(deployment: Deployment) -> str | None:
    return (
        "it refuses prefix caching"
        if deployment.enable_prefix_caching
        else _decode_bench(deployment)
    )


def _hidden_states(deployment: Deployment) -> str | None:
    if deployment.speculative_method:
        return "it needs the speculative method extract_hidden_states"
    if deployment.model != "full" or deployment.kernel_block_size:
        return "it needs a cache group of its own, with whole blocks"
    return None


def _bench(
    name: str, label: str, unsupported: Callable[[Deployment], str | None], **extra: int
) -> Entry:
    config = {"kv_connector": name, "kv_role": "kv_both", "kv_connector_extra_config": extra}
    modules = {"decode_bench", label.replace("-", "_")}
    return Entry(
        name,
        _FILLS,
        paths=tuple(f"{V1}{each}_connector.py" for each in sorted(modules)),
        configs={label: config},
        adapter="gen.rig.adapters.bench:BenchAdapter",
        config_rows="fewest",
        options={"fill_std": (0.0, 0.001), "startup_fill": (False, True)},
        unsupported=unsupported,
    )


ENTRIES = [
    _bench("DecodeBenchConnector", "decode-bench", _decode_bench),
    _bench("PrefillBenchConnector", "prefill-bench", _prefill_bench, uncached_prompt_tokens=8),
    Entry(
        "ExampleHiddenStatesConnector",
        "Loads nothing. Its lifecycle and its files are judged, with an attention layer in place"
        " of the one that keeps hidden states.",
        paths=(V1 + "example_hidden_states_connector.py",),
        configs={
            "hidden-states": {"kv_connector": "ExampleHiddenStatesConnector", "kv_role": "kv_both"}
        },
        adapter="gen.rig.adapters.hidden_states:HiddenStatesAdapter",
        stand_ins="gen.rig.adapters.hidden_states:install",
        config_rows="fewest",
        calls={"save_file": ("raises",)},
        unsupported=_hidden_states,
        suits=("engine", "saves"),
    ),
]
