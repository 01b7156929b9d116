"""Which parameters train after the head is fitted, and how fast."""

import math
import re
from typing import Any

import numpy as np
from flax import linen as nn

from cnn_jax.errors import UserError
from cnn_jax.models import anatomy, lora, network
from cnn_jax.settings import Settings
from cnn_jax.specs import DataSpec
from cnn_jax.transfer.backbone import new_layers

_LORA_SHARE, _MOST_RANK = 0.045, 32  # of the parameters, so that the adapter is under 5% of the model
# Shares of LoRA's learning rate, which suits `down`. That of `up` is divided by the rank, so that one rate
# serves every rank.
_HEAD_RATE, _UP_RATE = 0.15, 1.5
_DECODER_RATE = 3e-3  # its least learning rate


class Plan:
    """`rates` holds the path of each variable that changes, with its share of the learning rate."""

    def __init__(
        self,
        config: Settings,
        module: nn.Module,
        shapes: network.Variables,
        spec: DataSpec,
    ) -> None:
        settings, params, masks = config.transfer, network.flat(shapes["params"]), spec.task == "segmentation"
        # A fitted head needs only small steps, but a decoder starts from nothing.
        share = max(1.0, _DECODER_RATE / config.train.learning_rate) if masks else 1.0
        self.rates = {path: share for path in network.flat(shapes) if path[1] in new_layers(spec)}
        self._restart_head = False
        self._factors: dict[network.Path, int] = {}  # each adapted layer's rank
        if settings.mode == "probe":
            return

        rows = anatomy.describe(module, shapes, spec.input.shape)
        depths = _depths(rows)
        if settings.stages > (stages := max(depths.values(), default=1)):
            raise UserError(f"transfer.stages is {settings.stages}, but this network has {stages}.")
        rates = {
            path: settings.backbone_rate * settings.rate_decay**depth
            for path in params
            if ("params", *path) not in self.rates
            and (depth := depths.get(path[:-1], 1)) <= (settings.stages or stages)
        }
        if settings.mode == "lora":
            self.rates = self.rates if masks else dict.fromkeys(self.rates, _HEAD_RATE)
            layers = {tuple(row.name.split("/")) for row in rows if row.kind in ("Conv", "Dense")}
            self._adapt(
                params,
                {path[:-1]: rate for path, rate in rates.items() if path[:-1] in layers},
                settings.rank,
            )
            return
        self.rates |= {("params", *path): rate for path, rate in rates.items()}
        if settings.update_statistics:
            learners = {path[:-1] for path in rates}
            moving = [
                path for path in network.flat(shapes) if path[0] == "batch_stats" and path[1:-1] in learners
            ]
            self.rates |= dict.fromkeys(moving, 1.0)
            # Under a batch's own statistics the features change so much that the fitted head does harm.
            self._restart_head = bool(moving) and not masks

    def start(self, variables: network.Variables, seed: int) -> network.Variables:
        """With the low-rank factors added, if any. Their product is zero, so the network is unchanged."""
        params, rng = network.flat(variables["params"]), np.random.default_rng(seed)
        for layer, rank in self._factors.items():
            kernel = np.asarray(params[*layer, "kernel"])
            down = rng.standard_normal((*kernel.shape[:-1], rank), np.float32)
            params[*layer, lora.DOWN] = down / np.float32(math.prod(kernel.shape[:-1]) ** 0.5)
            params[*layer, lora.UP] = np.zeros((rank, kernel.shape[-1]), np.float32)
        return variables | {"params": network.nested(params)}

    def prepare_for_training(self, variables: network.Variables) -> network.Variables:
        """Return the variables of step 0 as training starts from them. The checkpoint keeps its head."""
        if not self._restart_head:
            return variables
        head = {name: np.zeros_like(array) for name, array in variables["params"]["head"].items()}
        return variables | {"params": variables["params"] | {"head": head}}

    def _adapt(self, params: dict[network.Path, Any], layers: dict[network.Path, float], rank: int) -> None:
        """Give each of these layers a pair of factors, at its rate."""
        if not layers:
            raise UserError("This network has no Conv or Dense layer before its head for LoRA to adapt.")
        kernels = {layer: params[*layer, "kernel"].shape for layer in layers}
        sides = {layer: (math.prod(shape[:-1]), shape[-1]) for layer, shape in kernels.items()}
        room = _LORA_SHARE * network.count(params) - network.count(
            [params[p] for p in params if p[0] == "head"]
        )
        rank = rank or int(np.clip(room // sum(map(sum, sides.values())), 1, _MOST_RANK))
        for layer, rate in layers.items():
            self._factors[layer] = min(rank, *sides[layer])
            self.rates["params", *layer, lora.DOWN] = rate
            self.rates["params", *layer, lora.UP] = rate * _UP_RATE / rank


def _depths(rows: list[anatomy.Layer]) -> dict[network.Path, int]:
    """Each layer's stage, counted back from 1 for the last. What follows the last stage is a part of it."""
    depths, depth = {}, 0
    for row in reversed(rows):
        if row.kind == "tap":
            depth += bool(re.fullmatch(r"stage\d+", row.name))
        elif row.name:
            depths[tuple(row.name.split("/"))] = max(depth, 1)
    return depths
