"""This CPU, and turning LLVM's IR into code for it."""

import functools
import os
import platform
from typing import Any

import llvmlite.binding as llvm

_FEATURES = llvm.get_host_cpu_features()

# The float32 values in a vector register, and how many such registers there are.
LANES = 16 if _FEATURES.get("avx512f") else 8 if _FEATURES.get("avx") else 4
REGISTERS = 32 if LANES == 16 or platform.machine().lower() in ("arm64", "aarch64") else 16
CACHE_LINE = 16  # in float32 values

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
THREADS = min(_CORES or 1, 32)

DESCRIPTION = f"{llvm.llvm_version_info} {llvm.get_host_cpu_name()} {_FEATURES.flatten()}"

_loaded: list[Any] = []  # XLA may call a kernel at any later time


def object_code(ir: str) -> bytes:
    """Kernels come unrolled and in vectors, so a few passes suffice, in a tenth of the time of them all."""
    module, target = llvm.parse_assembly(ir), _target()
    module.triple, module.data_layout = target.triple, str(target.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return target.emit_object(module)


def load(code: bytes, function: str) -> int:
    """The address of a function in object code."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _loaded.append(engine)
    return engine.get_function_address(function)


def _target() -> Any:
    return _family().create_target_machine(llvm.get_host_cpu_name(), _FEATURES.flatten(), jit=True)


@functools.cache
def _family() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple())
