"""Running a per-device function on every device of every host, under jit + shard_map or under pmap."""

import collections
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cnn_jax.errors import UserError, listing
from cnn_jax.layers import BATCH_AXIS


class Devices:
    """Data parallelism: each device holds the whole network and a share of the batch."""

    def __init__(self, parallel: str = "jit") -> None:
        self._parallel = parallel
        # In the order of their hosts, so that a host's share of a batch is one run of rows.
        devices = sorted(jax.devices(), key=lambda device: device.process_index)
        if len(set(sizes := collections.Counter(device.process_index for device in devices).values())) > 1:
            raise UserError(
                f"Every host needs as many devices as the others, and they have {listing(sizes)}."
            )
        if parallel == "pmap" and len(sizes) > 1:
            raise UserError("train.parallel=pmap is for one host. Set it to jit.")
        self._mesh = Mesh(np.array(devices), (BATCH_AXIS,))
        self.count = self._mesh.size
        self.shared = NamedSharding(self._mesh, PartitionSpec(BATCH_AXIS))
        self.replicated = NamedSharding(self._mesh, PartitionSpec())

    def __str__(self) -> str:
        spread = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
        return f"{self.count} x {jax.devices()[0].device_kind}{spread}"

    def round_up(self, size: int, pieces: int = 1) -> int:
        return -(-size // (self.count * pieces)) * self.count * pieces

    def train_batch_size(self, asked: int, examples: int, pieces: int) -> int:
        """The size asked for, but no more than it takes to hold all the examples."""
        if asked % (self.count * pieces):
            among = f"{self.count} devices" + (f" and {pieces} pieces" if pieces > 1 else "")
            raise UserError(
                f"A batch of {asked} does not divide among {among}. "
                f"Set train.batch_size to {self.round_up(asked, pieces)}."
            )
        return min(asked, self.round_up(examples, pieces))

    def run(self, function: Callable[[Any, Any], Any], donate: bool = False) -> Callable[[Any, Any], Any]:
        """Compile `function(replicated, shared)`, whose results must be the same on every device.

        With `donate`, the first argument's memory is reused for the results.
        """
        donated = (0,) if donate else ()
        if self._parallel == "jit":
            specs = (self.replicated.spec, self.shared.spec)
            # Without the check, gradients stay per device until the step averages them, as under pmap.
            mapped = jax.shard_map(
                function, mesh=self._mesh, in_specs=specs, out_specs=specs[0], check_vma=False
            )
            return jax.jit(mapped, donate_argnums=donated)

        pmapped = jax.pmap(function, BATCH_AXIS, in_axes=(None, 0), out_axes=None, donate_argnums=donated)

        def call(replicated: Any, shared: Any) -> Any:
            return pmapped(
                replicated, jax.tree.map(lambda x: x.reshape(self.count, -1, *x.shape[1:]), shared)
            )

        return call
