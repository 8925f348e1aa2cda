"""Turns LLVM's assembly into machine code for this processor, and loads that."""

import functools
from typing import Any

import llvmlite
from llvmlite import binding


def describe() -> str:
    """All that machine code depends on, but for its source and its level of optimization."""
    target, cpu, features = _host()
    return f"{llvmlite.__version__} {binding.llvm_version_info} {target.triple} {cpu} {features}"


def emit(assembly: str, level: int) -> bytes:
    module = binding.parse_assembly(assembly)
    module.verify()
    return bytes(_machine(level).emit_object(module))


def load(code: bytes) -> Any:
    """Load machine code. Its functions' addresses are valid while the returned engine lives."""
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(0))
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _machine(level: int) -> Any:
    target, cpu, features = _host()
    return target.create_target_machine(cpu=cpu, features=features, opt=level, jit=True)


@functools.cache
def _host() -> tuple[Any, str, str]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    return binding.Target.from_default_triple(), binding.get_host_cpu_name(), features
