"""vLLM's example of a connector, which keeps whole prompts in files."""

from gen.rig.factory.entry import V1, Entry

ENTRIES = [
    Entry(
        "ExampleConnector",
        "Synchronous stores and loads, in a folder.",
        paths=(V1 + "example_connector.py",),
        configs={"example": {"kv_connector": "ExampleConnector", "kv_role": "kv_both"}},
        adapter="gen.rig.adapters.example:ExampleAdapter",
        suits=("engine", "sync"),
        unsupported=lambda each: "it lacks SupportsHMA" if each.model == "mamba" else None,
        calls={"save_file": ("raises",)},
    )
]
