"""PyTorch's tensors, under the names and in the layout of this project's models."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cnn_jax.errors import UserError, listing
from cnn_jax.models import VGG, AlexNet, ConvNeXt, ResNet, network, registry
from cnn_jax.specs import Architecture, DataSpec, format_shape

Names = Iterator[tuple[str, str]]  # a layer's name here, and in PyTorch

_ARRAYS = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
    "batches": "num_batches_tracked",
}
# The dense layers that follow a flattened map, with its side. PyTorch flattens channels first.
_AFTER_A_MAP = {"pre_logits.fc1.weight": 7, "classifier.1.weight": 6}


def convert(
    tensors: Mapping[str, np.ndarray], architecture: Architecture, spec: DataSpec, name: str
) -> network.Variables:
    """The network's variables. A tensor that is missing, unused or misshapen is refused."""
    module = registry.rebuild(architecture)
    backbone = getattr(module, "backbone", module)
    layers = dict(_NAMES[type(backbone)](backbone))
    wanted = {
        f"{layers['/'.join(path[1:-1])]}.{_ARRAYS.get(path[-1], path[-1])}": (path, array)
        for path, array in network.flat(
            network.variable_shapes(module, architecture.name, spec.input.shape, len(spec.classes))
        ).items()
    }
    # Files from before PyTorch 0.4.1 have no batch counts.
    tensors = {key: np.zeros(()) for key in wanted if key.endswith(_ARRAYS["batches"])} | dict(tensors)

    faults = {
        "lacks": [key for key in wanted if key not in tensors],
        "has no use for": [key for key in tensors if key not in wanted],
        "has the wrong shape for": [
            f"{key} ({format_shape(tensors[key].shape)}, not {format_shape(shapes[0])})"
            for key, (_, array) in wanted.items()
            if key in tensors and tensors[key].shape not in (shapes := _stored_shapes(key, array.shape))
        ],
    }
    if told := [f"{fault} {listing(keys, 4)}" for fault, keys in faults.items() if keys]:
        raise UserError(f"As a {architecture.name}, {name} {'; and '.join(told)}.")
    return network.nested({path: _arrange(key, tensors[key], array) for key, (path, array) in wanted.items()})


def _stored_shapes(key: str, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """A dense layer may be stored as a convolution."""
    if len(shape) == 2:
        side = _AFTER_A_MAP.get(key, 1)
        return [shape[::-1], (shape[1], shape[0] // side**2, side, side)]
    return [(shape[3], shape[2], *shape[:2]) if len(shape) == 4 else shape]


def _arrange(key: str, tensor: np.ndarray, wanted: Any) -> np.ndarray:
    if tensor.ndim > 1:
        tensor = tensor.reshape(_stored_shapes(key, wanted.shape)[-1]).transpose(2, 3, 1, 0)
    return tensor.astype(wanted.dtype, order="C", copy=False).reshape(wanted.shape)


def _resnet(model: ResNet) -> Names:
    yield from {"stem/norm": "bn1", "head": "fc"}.items()
    yield "stem/conv", "conv1.6" if model.stem_widths else "conv1"
    for i, part in enumerate(("conv", "norm")):
        yield from ((f"stem{k + 1}/{part}", f"conv1.{3 * k + i}") for k in (0, 1))
        for ours, stage, block in _blocks(model.depths):
            theirs = f"layer{stage + 1}.{block}"
            yield f"{ours}/projection/{part}", f"{theirs}.downsample.{i + model.pooled_skips}"
            yield from ((f"{ours}/layer{k}/{part}", f"{theirs}.{('conv', 'bn')[i]}{k}") for k in (1, 2, 3))


def _vgg(model: VGG) -> Names:
    yield from {"dense1": "pre_logits.fc1", "dense2": "pre_logits.fc2", "head": "head.fc"}.items()
    for count, (_, stage, i) in enumerate(_blocks(model.depths)):
        place = count * (2 + model.batch_norm) + stage  # in one sequence with the ReLUs and the pools
        yield f"conv{stage + 1}_{i + 1}", f"features.{place}"
        yield f"norm{stage + 1}_{i + 1}", f"features.{place + 1}"


def _convnext(model: ConvNeXt) -> Names:
    yield from {"stem": "stem.0", "stem_norm": "stem.1", "last_norm": "head.norm", "head": "head.fc"}.items()
    parts = {"depthwise": "conv_dw", "norm": "norm", "expand": "mlp.fc1", "reduce": "mlp.fc2"}
    for ours, stage, block in _blocks(model.depths):
        yield f"norm{stage + 1}", f"stages.{stage}.downsample.0"
        yield f"halve{stage + 1}", f"stages.{stage}.downsample.1"
        yield ours, (theirs := f"stages.{stage}.blocks.{block}")
        yield f"{ours}/response_norm", f"{theirs}.mlp.grn"
        yield from ((f"{ours}/{part}", f"{theirs}.{other}") for part, other in parts.items())


def _alexnet(_: AlexNet) -> Names:
    yield from ((f"conv{i}", f"features.{place}") for i, place in enumerate((0, 3, 6, 8, 10), 1))
    yield from {"dense1": "classifier.1", "dense2": "classifier.4", "head": "classifier.6"}.items()


def _blocks(depths: tuple[int, ...]) -> list[tuple[str, int, int]]:
    """Each block's name here, and its stage and place counted from 0."""
    return [(f"block{s + 1}_{i + 1}", s, i) for s, depth in enumerate(depths) for i in range(depth)]


_NAMES: dict[type, Any] = {ResNet: _resnet, VGG: _vgg, ConvNeXt: _convnext, AlexNet: _alexnet}
