"""Which backend is in use, and the settings of the process that suit it."""

import ctypes
import functools
import math
import os
import platform
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cnn_jax.layers.cpu import code_cache, machine
from cnn_jax.storage.compilation_cache import tolerate_full_disk

_CPU_BATCH_PIXELS = 1 << 18
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_HEAP_SLACK = 32 << 20
_heap_end = 0


def suits_cpu_path(*arrays: Array) -> bool:
    """Whether these are ordinary floating-point arrays on a machine that computes on its CPU."""

    def ordinary(x: Array) -> bool:
        kind = jax.typeof(x)
        # The tuned operations have no rules for types that carry a sharding.
        sharded = any(kind.sharding.spec) or kind.manual_axis_type.varying
        return (
            jnp.issubdtype(kind.dtype, jnp.floating)
            and not sharded
            and all(type(n) is int and n for n in x.shape)
        )

    wanted = os.environ.get("CNN_JAX_STOCK_LAYERS") != "1" and platform.system() in ("Linux", "Darwin")
    return wanted and jax.default_backend() == "cpu" and all(map(ordinary, arrays))


def inference_batch_size(input_shape: tuple[int, ...]) -> int:
    """A CPU is fastest while a batch's maps stay in its cache. An accelerator needs more work at a time."""
    pixels = (
        _CPU_BATCH_PIXELS * (machine.THREADS + 1) // 2 if jax.default_backend() == "cpu" else 64 * 224 * 224
    )
    return min(64, 1 << max(pixels // math.prod(input_shape[:-1]), 1).bit_length() - 1)


def jit_for_one_call(function: Callable, **options: Any) -> Callable:
    """`jax.jit` without the optimisations, which would take longer than they save."""
    quick = {"xla_backend_optimization_level": 0} if jax.default_backend() == "cpu" else None
    return jax.jit(function, compiler_options=quick, **options)


@functools.cache
def configure_process() -> None:
    """Turn on the compilation cache, and keep freed memory for reuse. The user's own settings win."""
    if _glibc():
        # XLA frees a step's buffers after each step. By default glibc hands them back to the kernel,
        # which must then fault in and zero every page again.
        mallopt = _glibc().mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_TRIM_THRESHOLD, -1)  # never. The largest threshold, 2 GiB, is less than a step can free

    if os.environ.get("JAX_CPU_ENABLE_ASYNC_DISPATCH", "").lower() not in ("1", "true"):
        # When one thread allocates and frees a step's buffers, the next step gets the same memory.
        jax.config.update("jax_cpu_enable_async_dispatch", False)

    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(code_cache.folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.03)
        tolerate_full_disk(code_cache.folder("compiled"))
    for kind in ("compiled", "kernels"):
        code_cache.trim(kind)


def release_abandoned_memory() -> None:
    """Call between steps. If the heap has grown, hand its free parts back to the system.

    Where threads take turns to allocate, glibc can leave a step's buffer as a hole too small to use again.
    """
    global _heap_end
    if _glibc() and (end := _glibc().sbrk(0)) > _heap_end + _HEAP_SLACK:
        _heap_end = end
        _glibc().malloc_trim(0)


@functools.cache
def _glibc() -> Any:
    """The C library, if it is glibc and the user has not tuned it."""
    if platform.libc_ver()[0] != "glibc" or "GLIBC_TUNABLES" in os.environ:
        return None
    library = ctypes.CDLL(None)
    library.sbrk.restype, library.sbrk.argtypes = ctypes.c_size_t, [ctypes.c_ssize_t]
    return library
