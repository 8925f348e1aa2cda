"""MultiConnector, whose children bring their own adapters, options and faults."""

from gen.rig.factory.entry import V1, Entry

ENTRIES = [
    Entry(
        "MultiConnector",
        "Any children that run by themselves.",
        paths=(V1 + "multi_connector.py",),
        adapter="gen.rig.contract.children:ChildrenAdapter",
        spec="multi",
    )
]
