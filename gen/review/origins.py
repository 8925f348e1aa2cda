"""Says which of a tree's modules an error at the start came from."""

import sys
import types
from collections.abc import Iterator
from pathlib import Path

from gen.review.reach import is_named_for_it
from gen.rig import causes
from gen.rig.errors import RigError
from gen.rig.monitors.crashes import rigs_gap


def raised_in(error: BaseException) -> list[str]:
    """None of them, if a server might not have had the error."""
    chain = [*_chain(error)]
    while chain and isinstance(chain[0], RigError):  # The rig only passes it on.
        del chain[0]
    if any(map(_may_be_ours, chain)):
        return []
    names = {name for each in chain for name in _modules(each)}
    return sorted(name for name in names if name.partition(".")[0] == "vllm")


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen: list[BaseException] = []
    each: BaseException | None = error
    while each is not None and each not in seen:
        seen.append(each)
        yield each
        each = each.__cause__ or each.__context__


def _may_be_ours(error: BaseException) -> bool:
    """Whether it may come of the rig, the machine, the packages or a tree that is not built."""
    match error:
        case ModuleNotFoundError(name=str(name)) if name.startswith("vllm."):
            is_lacking = not is_named_for_it(name)
        case ImportError(name=name) | AttributeError(obj=types.ModuleType(__name__=name)):
            is_lacking = str(name).partition(".")[0] not in {"vllm", *sys.stdlib_module_names}
        case _:
            is_lacking = isinstance(error, OSError | MemoryError)
    return is_lacking or not isinstance(error, Exception | SystemExit) or bool(rigs_gap(error))


def _modules(error: BaseException) -> Iterator[str]:
    yield from (str(frame.f_globals.get("__name__")) for frame, _ in causes.frames_of(error))
    match error:
        case ImportError(name=str(name)):
            yield name
        case SyntaxError(filename=str(file)) if "/vllm/" in file:
            parts = Path(file.rpartition("/vllm/")[2]).with_suffix("").parts
            yield ".".join(["vllm", *parts]).removesuffix(".__init__")
