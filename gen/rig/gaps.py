"""Tells an error that a server would have had too from one that comes of what the rig lacks."""

import re
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace

_RIG = Path(__file__).parent
_OURS = _RIG, _RIG.with_name("events"), _RIG.with_name("review") / "probes.py"
_WRAPPERS = "watch.<locals>.watched", "_filling.<locals>.fill"
_BAD_CALL = re.compile(r"([\w.<>]+)\(\) (got|takes|missing) ")
_NO_DEVICE = re.compile(
    r"no NVIDIA driver|No CUDA GPUs|not compiled with CUDA|Cannot access accelerator"
    r"|pin_memory=True requires|'_OpNamespace'"
)


def gap(error: BaseException) -> str | None:
    """What the rig lacks, if that is why the code raised."""
    stack = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # A hook that cannot take its arguments raises in what watches it, for the caller.
    stack = [frame for frame in stack if frame.f_code.co_qualname not in _WRAPPERS]
    if not stack:
        return None
    file = stack[-1].f_code.co_filename
    if is_ours(file):
        return f"the rig itself failed, perhaps on a moved API: {error!r}"
    match error:
        case AttributeError() if _is_stand_in(error.obj):
            lacks = "what the code asks of a stand-in"
        case TypeError() if (call := _BAD_CALL.match(str(error))) and _is_our_function(call[1]):
            lacks = "a stand-in that takes this call"
        case NotImplementedError() if _is_stand_in(stack[-1].f_locals.get("self")):
            lacks = "what the code asks of a stand-in"
        case AssertionError() if file.endswith("vllm/distributed/parallel_state.py"):
            lacks = "a process group"
        case ModuleNotFoundError() if not str(error.name).startswith("vllm."):
            lacks = "a package"
        case _ if _NO_DEVICE.search(str(error)):
            lacks = "a GPU or its kernels"
        case _:
            return None
    return f"the rig lacks {lacks}: {error!r}"


def is_ours(file: str) -> bool:
    return any(map(Path(file).is_relative_to, _OURS))


def _is_stand_in(value: object) -> bool:
    """An adapter's subclass of a connector's class is the connector."""
    kind = value if isinstance(value, type) else type(value)
    is_subclass = any(base.__module__.startswith(("vllm", "lmcache")) for base in kind.__mro__)
    package = "gen.rig.vllm." if is_subclass else "gen.rig."
    return kind is SimpleNamespace or any(
        base.__module__.startswith(package) for base in kind.__mro__
    )


def _is_our_function(qualified_name: str) -> bool:
    first = qualified_name.partition(".")[0]
    ours = [(name, each) for name, each in sys.modules.items() if name.startswith("gen.rig.")]
    return any(getattr(vars(each).get(first), "__module__", None) == name for name, each in ours)
