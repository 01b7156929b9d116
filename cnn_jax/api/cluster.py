"""Training on several hosts."""

import jax

from cnn_jax import hosts, layers


def join(coordinator: str = "", processes: int = 0, process_id: int = -1) -> int:
    """Join a cluster, before any other use of JAX, and return this process's number.

    Every process then makes the same calls to `train` and `evaluate`. With no arguments, JAX detects a TPU
    pod or a Slurm job. Otherwise give all three: process 0's HOST:PORT, their count, and this one's number.
    """
    layers.configure_process()
    hosts.join(coordinator, processes, process_id)
    return jax.process_index()
