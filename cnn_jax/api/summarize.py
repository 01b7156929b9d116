"""A network's layers, before or after training."""

import dataclasses
from dataclasses import dataclass

from tabulate import tabulate

from cnn_jax.api import transfer
from cnn_jax.api.design import design, fitted
from cnn_jax.api.model import Model
from cnn_jax.config import ConfigLike, get_config, read_settings
from cnn_jax.console import log_info
from cnn_jax.data import preprocess, readers, splits
from cnn_jax.data.readers import tfds
from cnn_jax.errors import UserError
from cnn_jax.layers import configure_process
from cnn_jax.models import anatomy, network, registry
from cnn_jax.settings import DataSettings
from cnn_jax.specs import Architecture, DataSpec, InputSpec, format_shape


@dataclass(frozen=True, repr=False)
class Summary:
    """Printed, it is a table."""

    name: str
    input_shape: tuple[int, ...]
    parameters: int
    flops: int
    layers: list[anatomy.Layer]

    def __repr__(self) -> str:
        rows = [("input", "", format_shape(self.input_shape), "", "", "")]
        for layer in self.layers:
            counts = (f"{count:,}" if count else "" for count in (layer.parameters, layer.flops))
            reach = format_shape(layer.receptive_field) if layer.receptive_field else "all"
            rows.append((layer.name, layer.kind, format_shape(layer.shape), *counts, reach))  # type: ignore[arg-type]
        headers = ("layer", "kind", "output", "parameters", "FLOPs", "receptive field")
        table = tabulate(rows, headers, disable_numparse=True, colalign=("left",) * 2 + ("right",) * 4)
        return f"{table}\n\n{self.name}: {self.parameters:,} parameters, {self.flops:,} FLOPs for one input"


def summary(
    model: Model | ConfigLike,
    *,
    data: readers.DataLike | None = None,
    module: registry.OwnModule | None = None,
    input_shape: tuple[int, ...] | None = None,
    num_classes: int | None = None,
) -> Summary:
    """Each layer's shape, parameters, FLOPs and receptive field.

    Args:
        model: a loaded model, or a config.
        data, module: replace the config's, as in `train`.
        input_shape, num_classes: replace what the config's data gives. With both, no data is read.
    """
    configure_process()  # tracing starts JAX, after which it is too late
    if isinstance(model, Model):
        net, name, shape, variables = (
            model.module,
            model.architecture.name,
            model.spec.input.shape,
            model.variables,
        )
    else:
        settings = read_settings(get_config(model))
        if input_shape is not None and (len(input_shape) not in (2, 3) or min(input_shape) < 1):
            raise UserError(
                f"An input shape is height, width, channels or length, channels, not {input_shape}."
            )
        module = settings.model.get("module") if module is None else module
        if module is None and registry.segments(Architecture(settings.model["name"], {})):
            settings = dataclasses.replace(
                settings, data=dataclasses.replace(settings.data, task="segmentation")
            )
        peeked, task = tuple(input_shape or ()), settings.data.task
        if not (input_shape and num_classes):
            peeked, task, classes = _peek(settings.data.source if data is None else data, settings.data)
            num_classes = num_classes or classes
        source = transfer.origin(settings := transfer.with_mode(settings, task), module)
        input_shape = input_shape or fitted(InputSpec(peeked, "uint8", 255.0), settings, source, task).shape
        spec = DataSpec(InputSpec(tuple(input_shape), "uint8", 255.0), ("",) * num_classes, task)
        built = design(settings, spec, module, source)
        net, name, shape, variables = (
            built.module,
            built.architecture.name,
            built.spec.input.shape,
            built.shapes,
        )
    layers = anatomy.describe(net, variables, shape)
    return Summary(name, shape, network.count(variables["params"]), sum(row.flops for row in layers), layers)


def _peek(source: readers.DataLike, settings: DataSettings) -> tuple[tuple[int, ...], str, int]:
    """The input shape, task and class count that training would find, without downloading anything."""
    if source == "":
        side = settings.image_size or (preprocess.CROP_SIDE if settings.task == "segmentation" else 32)
        log_info(f"This config has no data, so the defaults are {side}x{side}x3 and 10 classes.")
        return (side, side, 3), settings.task, 10
    if isinstance(source, str) and source.startswith(tfds.PREFIX):
        declared = tfds.describe(source.removeprefix(tfds.PREFIX), settings)
        if declared:
            (*sides, channels), task, classes = declared
            fitted = preprocess.fit_sides([side or settings.max_image_size for side in sides], settings, task)
            return (*fitted, channels or 3), task, classes
    dataset = splits.assign(readers.read(source, settings), settings)
    return preprocess.infer(dataset.by_role["train"], settings).shape, dataset.task, len(dataset.classes)
