"""Receptive fields: which of the input's pixels each unit of a traced network can see."""

import math
from typing import Any, NamedTuple

import numpy as np

from cnn_jax.models.graph import ELEMENTWISE, RESIZE, Graph, Node

POOLS = {"reduce_window_max": "max pool", "reduce_window_sum": "average pool"}
CONVOLUTIONS = ("cnn_jax_conv", "conv_general_dilated")
PER_PIXEL = ("cnn_jax_spread", "cnn_jax_layer_norm")  # BatchNorm and LayerNorm on a CPU
_REARRANGING = ("broadcast_in_dim", "reshape", "squeeze", "slice", "split", "concatenate", "stack")


class Window(NamedTuple):
    """Of a convolution or a pool, along one axis."""

    size: int
    stride: int
    before: int = 0  # padding
    after: int = 0


class Span(NamedTuple):
    """Along one axis, unit i sees `size` pixels from `start + i * jump`. Padding counts."""

    start: float = 0
    size: float = 1
    jump: float = 1

    @property
    def pixels(self) -> int:
        return math.ceil(self.size - 1e-6)

    def first(self, unit: Any) -> Any:
        """The first pixel of a unit, or of an array of units."""
        return np.floor(self.start + unit * self.jump + 0.5).astype(int)

    def centre(self, unit: Any) -> Any:
        return self.start + unit * self.jump + (self.size - 1) / 2

    def through(self, window: Window) -> "Span":
        size = self.size + (window.size - 1) * self.jump
        return Span(self.start - window.before * self.jump, size, self.jump * window.stride)

    def resized(self, factor: float) -> "Span":
        """A bound for linear interpolation, under which the size differs from unit to unit."""
        jump = self.jump / factor
        margin = max(jump, self.jump)
        return Span(self.start + (jump - self.jump) / 2 - margin, self.size + 2 * margin, jump)

    @staticmethod
    def union(*spans: "Span") -> "Span":
        start = min(span.start for span in spans)
        return Span(start, max(span.start + span.size for span in spans) - start, spans[0].jump)


# A span for each spatial axis, or None for units that see the whole input.
Reach = tuple[Span, ...] | None


def of_nodes(graph: Graph) -> dict[Node, Reach]:
    """For each node that depends on the input."""
    found: dict[Node, Reach] = {graph.input: (Span(),) * (len(graph.input.shape) - 2)}
    for node in graph.nodes:
        if node.live:
            found[node] = _reach(node, found)
    return found


def windows(node: Node) -> list[Window] | None:
    """If the node slides a window over a map that has its channels last."""
    params, rank = node.params, len(node.shape)
    if node.name in POOLS:
        sizes, dilations, strides, padding, spread = (
            params[key]
            for key in ("window_dimensions", "window_dilation", "window_strides", "padding", "base_dilation")
        )
        if {*spread, sizes[0], sizes[-1], strides[0], strides[-1]} != {1}:
            return None
        sizes, dilations, strides, padding = (values[1:-1] for values in (sizes, dilations, strides, padding))
    elif node.name not in CONVOLUTIONS or node.inputs[1].live:
        return None
    elif g := params.get("geometry"):
        sizes, dilations, strides, padding = g.size, (1, 1), g.strides, g.padding
    else:
        layout, channels_last = params["dimension_numbers"], (0, rank - 1, *range(1, rank - 1))
        if {*params["lhs_dilation"]} != {1} or not layout.lhs_spec == layout.out_spec == channels_last:
            return None
        sizes = [node.inputs[1].shape[axis] for axis in layout.rhs_spec[2:]]
        dilations, strides, padding = params["rhs_dilation"], params["window_strides"], params["padding"]
    return [
        Window((size - 1) * dilation + 1, stride, *amounts)
        for size, dilation, stride, amounts in zip(sizes, dilations, strides, padding, strict=True)
    ]


def _reach(node: Node, found: dict[Node, Reach]) -> Reach:
    sources, params = [source for source in node.sources if 0 not in source.shape], node.params
    if node.name == "concatenate" and 0 < (axis := params["dimension"]) < len(node.shape) - 1:
        # Padding with the border's values, which come before and after the map itself.
        sides = [other.shape[axis] for other in node.inputs]
        place = sides.index(max(sides))
        margins = [Window(1, 1, sum(sides[:place]) * (i == axis)) for i in range(1, len(node.shape) - 1)]
        return _through(found.get(node.inputs[place]), margins) if sides.count(max(sides)) == 1 else None
    reaches = [reach for source in sources if (reach := found[source])]
    if not reaches or len(reaches) < len(sources):
        return None
    reach, before, after = tuple(map(Span.union, *reaches)), sources[0].shape[1:-1], node.shape[1:-1]
    space = slice(1, 1 + len(reach))

    if node.name in (*POOLS, *CONVOLUTIONS):
        return _through(reach, windows(node))
    if node.name == "pad" and not any(gap for *_, gap in params["padding_config"]):
        return _through(reach, [Window(1, 1, amounts[0]) for amounts in params["padding_config"][space]])
    if node.name == RESIZE and len(after) == len(reach):
        return tuple(span.resized(new / old) for span, new, old in zip(reach, after, before, strict=True))
    if node.name == "reshape" and len(after) == 4 and before == (after[0] * after[1], after[2] * after[3]):
        return _through(reach, [Window(side, side) for side in after[1::2]])  # blocks, which are then pooled
    if node.name.startswith("reduce_"):
        over_blocks = len(before) == 4 and tuple(params["axes"]) == (2, 4)
        return reach if over_blocks or min(params["axes"]) >= space.stop else None
    on_channels = node.name == "dot_general" and len(sources) == 1 and len(before) == len(reach)
    stays = on_channels or node.name in ELEMENTWISE or node.name in (*PER_PIXEL, *_REARRANGING)
    return reach if stays and node.shape[space] == sources[0].shape[space] else None


def _through(reach: Reach, sliding: list[Window] | None) -> Reach:
    return (
        tuple(map(Span.through, reach, sliding)) if reach and sliding and len(sliding) == len(reach) else None
    )
