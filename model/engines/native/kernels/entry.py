"""Gives a kernel a C function that takes its arguments as `calls.py` lays them out."""

import importlib
import itertools
from typing import Any

import numba
from llvmlite import binding
from numba import types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from model.engines.native.kernels.table import OPTIONS


def assembly(name: str, arguments: tuple[Any, ...], symbol: str) -> str:
    """LLVM assembly for a kernel that needs nothing from numba or Python."""
    module_name, function = name.split(".")
    kernel = getattr(importlib.import_module(f"{__package__}.{module_name}"), function)
    unpack = _unpacker(arguments)
    signature = types.int64(types.CPointer(types.int64))
    compiled = numba.cfunc(signature, **OPTIONS)(lambda words: kernel(*unpack(words)))
    module = binding.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = symbol
    _keep_only(module, symbol)
    # Such code would work in this process, and crash one that has not imported numba.
    needed = [each.name for each in module.functions if each.is_declaration]
    if foreign := [each for each in needed if not each.startswith("llvm.")]:
        raise RuntimeError(f"{name} must neither allocate nor raise, but it calls {foreign}")
    return str(module)


def _keep_only(module: Any, symbol: str) -> None:
    """Make the other functions private, so that LLVM drops their error handlers."""
    for each in module.functions:
        if not each.is_declaration and each.name != symbol:
            each.linkage = "internal"
    machine = binding.Target.from_default_triple().create_target_machine()
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options())
    passes = binding.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, builder)


def _unpacker(arguments: tuple[Any, ...]) -> Any:
    wanted = numba.typeof(arguments)

    @intrinsic
    def unpack(_: Any, pointer: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            places = (context.get_constant(types.intp, i) for i in itertools.count())
            words = (builder.load(builder.gep(values[0], [place])) for place in places)

            def take(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.BaseTuple):
                    return context.make_tuple(builder, kind, [*map(take, kind, value)])
                if not isinstance(kind, types.Array):
                    return context.cast(builder, next(words), types.int64, kind)
                array = context.make_array(kind)(context, builder)
                data = builder.inttoptr(next(words), array.data.type)
                shape = [next(words) for _ in range(kind.ndim)]
                if value.shape[1:] == (1,):  # As a constant, it rids the kernel of many loops.
                    shape[1] = context.get_constant(types.intp, 1)
                size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
                strides = [context.get_constant(types.intp, size)]
                for length in shape[:0:-1]:
                    strides.insert(0, builder.mul(strides[0], length))
                populate_array(array, data, shape, strides, strides[-1], meminfo=None)
                return array._getvalue()

            return take(wanted, arguments)

        return wanted(pointer), emit

    return unpack
