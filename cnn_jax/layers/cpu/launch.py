"""Running a kernel as one operation of a JAX computation, through XLA's foreign function interface."""

import ctypes
import hashlib
import math
import string
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cnn_jax.layers.cpu import code_cache, emit, machine
from cnn_jax.layers.cpu.emit import Value, View

Shape = tuple[int, ...]

# As many zeros as the longest last axis of a kernel's inputs.
ZEROS = View(Value("ptr", "@zeros"), (0,), (1,))

_HANDLER = string.Template(Path(__file__).with_name("handler.ll").read_text(encoding="utf-8"))
_registered: set[str] = set()
_lock = threading.Lock()


def launch(
    kernel: Callable[..., None], tasks: int, inputs: Sequence[Array], result: Shape, scratch: Sequence[Shape]
) -> Array:
    """Run `kernel(task, *inputs, result, *scratch)` for each task. Each thread has its own scratch."""
    workers, shapes = min(tasks, machine.THREADS), [*(x.shape for x in inputs), result]
    with emit.function_body() as lines:
        views = [View.dense(emit.address_in("%data", i), shape) for i, shape in enumerate(shapes)]
        for shape in scratch:
            # Planes an odd number of cache lines apart do not evict each other.
            plane = (math.ceil(math.prod(shape[1:]) / machine.CACHE_LINE) | 1) * machine.CACHE_LINE
            everyone = View.dense(emit.address_in("%data", len(views)), shape)
            mine = everyone.moved(Value("i64", "%worker") * (shape[0] * plane))
            views.append(View(mine.address, shape, (plane, *mine.strides[1:])))
            shapes.append((workers, shape[0] * plane))
        kernel(Value("i64", "%task"), *views)
    ir = _HANDLER.substitute(
        kernel="\n".join(lines),
        tasks=tasks,
        last_task=tasks - 1,
        helpers=workers - 1,
        inputs=len(inputs),
        buffers=len(views),
        job_bytes=8 * (6 + len(views)),
        zeros=max(x.shape[-1] for x in inputs),
    )
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes[len(inputs) :]]
    return jax.ffi.ffi_call(_register(ir), results)(*(x.astype(jnp.float32) for x in inputs))[0]


def _register(ir: str) -> str:
    """The name under which XLA finds this code. It is the same in every process, as XLA's cache needs."""
    name = "cnn_jax_" + hashlib.sha256((machine.DESCRIPTION + ir).encode()).hexdigest()[:32]
    with _lock:
        if name not in _registered:
            address = machine.load(code_cache.cached(name, lambda: machine.object_code(ir)), "handler")
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(address)), "cpu")
            _registered.add(name)
    return name
