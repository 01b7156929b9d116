"""Several processes as one run. Each computes, and the first, the leader, alone reads and writes the workdir.

Outside `together`, and in a single process, every function here acts as if there were one host.
"""

import contextlib
import contextvars
import ipaddress
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding

from cnn_jax import console
from cnn_jax.errors import UserError

Value = TypeVar("Value")  # dicts, lists, arrays and plain values

_HEARTBEAT_SECONDS = 60  # of silence, after which a host counts as lost
_SMALL, _LARGE = 1 << 10, 1 << 22  # bytes in a message. Each size is compiled once
_together = contextvars.ContextVar("together", default=False)


def join(coordinator: str = "", processes: int = 0, process_id: int = -1) -> None:
    """With no arguments, JAX detects a TPU pod or Slurm."""
    if jax.distributed.is_initialized():
        return
    given = bool(coordinator), processes > 0, 0 <= process_id < processes
    host, _, port = coordinator.rpartition(":")
    options: dict[str, Any] = {}
    if coordinator or processes or process_id >= 0:
        if not (all(given) and host and port.isdecimal()):
            raise UserError(
                "To name a cluster, give all of --coordinator=HOST:PORT, --processes=N, and a --process_id "
                "from 0 to N - 1."
            )
        options = {"coordinator_address": coordinator, "num_processes": processes, "process_id": process_id}
        options["cluster_detection_method"] = "deactivate"
        options["coordinator_bind_address"] = coordinator if _is_loopback(host) else None
        console.log_info(f"Process {process_id} of {processes} waits for the others at {coordinator}")
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS, **options)
    except ValueError as error:
        raise UserError(
            f"Found no TPU pod or Slurm job ({error}). Give --coordinator, --processes and --process_id."
        ) from error


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A block that every host runs, in which only the leader reports progress."""
    token = _together.set(True)
    try:
        with console.silenced(not leads()):
            yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if count() > 1 and not isinstance(error, UserError) and _is_lost_contact(str(error)):
            raise UserError(
                "Lost contact with another host. Run the same command again to resume."
            ) from error
        raise
    finally:
        _together.reset(token)


def count() -> int:
    return jax.process_count() if _together.get() else 1


def leads() -> bool:
    return count() == 1 or jax.process_index() == 0


def share(total: int) -> slice:
    """This host's part of so many things. The hosts' parts follow each other."""
    index = jax.process_index() if count() > 1 else 0
    return slice(index * total // count(), (index + 1) * total // count())


def from_leader(function: Callable[[], Value]) -> Value:
    """Only the leader calls it. Every host gets its result, or its error."""
    if count() == 1:
        return function()
    message = _attempt(function) if leads() else b""
    size = int(
        multihost_utils.broadcast_one_to_all(_words(len(message).to_bytes(8, "little"), 8)).view("<u8")[0]
    )
    pieces = [multihost_utils.broadcast_one_to_all(piece).tobytes() for piece in _pieces(message, size)]
    return _outcome(b"".join(pieces)[:size])


def from_all(function: Callable[[], Value]) -> list[Value]:
    """Each host's result. If one fails, all do, so that none is left waiting."""
    if count() == 1:
        return [function()]
    message = _attempt(function)
    sizes = (
        multihost_utils.process_allgather(_words(len(message).to_bytes(8, "little"), 8)).view("<u8").ravel()
    )
    pieces = [multihost_utils.process_allgather(piece) for piece in _pieces(message, int(sizes.max()))]
    return [_outcome(b"".join(piece[i].tobytes() for piece in pieces)[:size]) for i, size in enumerate(sizes)]


def place(tree: Any, sharding: NamedSharding) -> Any:
    """Arrays of which every host has the whole. `jax.device_put` would first gather them all, to compare."""
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)

    def placed(x: Any) -> jax.Array:
        if isinstance(x, jax.Array) and not x.is_fully_addressable:
            return x
        return jax.make_array_from_callback(np.shape(x), sharding, np.asarray(x).__getitem__)

    return jax.tree.map(placed, tree)


def place_share(tree: Any, sharding: NamedSharding) -> Any:
    """Batches of which this host has only its `share` of the rows."""
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), tree)


def _attempt(function: Callable[[], Any]) -> bytes:
    token = _together.set(False)
    try:
        return serialization.msgpack_serialize({"value": function()})
    except (UserError, OSError) as error:
        return serialization.msgpack_serialize({"error": f"{error} (on host {jax.process_index()})"})
    finally:
        _together.reset(token)


def _outcome(message: bytes) -> Any:
    found = serialization.msgpack_restore(message)
    if "error" in found:
        raise UserError(found["error"])
    return found["value"]


def _pieces(message: bytes, size: int) -> Iterator[np.ndarray]:
    step = _SMALL if size <= 16 * _SMALL else _LARGE // 64 if size <= _LARGE else _LARGE
    return (_words(message[start : start + step], step) for start in range(0, size, step))


def _words(data: bytes, size: int) -> np.ndarray:
    return np.frombuffer(data.ljust(size, b"\0"), np.uint32)


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host == "localhost"


def _is_lost_contact(message: str) -> bool:
    return any(word in message.casefold() for word in ("gloo", "nccl", "unavailable", "coordination"))
