"""The network and the preprocessing that a config asks for, given its data."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from flax import linen as nn

from cnn_jax.checkpoints import Stored
from cnn_jax.data import background, random_crops
from cnn_jax.data.source import Source
from cnn_jax.errors import UserError
from cnn_jax.models import network, registry
from cnn_jax.settings import DataSettings, Settings
from cnn_jax.specs import Architecture, DataSpec, InputSpec
from cnn_jax.transfer import backbone


@dataclass(frozen=True)
class Design:
    module: nn.Module
    architecture: Architecture
    spec: DataSpec
    shapes: network.Variables


def design(
    settings: Settings, spec: DataSpec, module: registry.OwnModule | None, source: Stored | None
) -> Design:
    """From random weights, or with a `source` from those."""
    shape, outputs, masks = spec.input.shape, len(spec.classes), spec.task == "segmentation"
    if source:
        architecture = backbone.architecture(source, settings, spec, module)
        net = registry.rebuild(architecture, module)
    else:
        net, architecture = registry.create(model_section(settings, module), shape, outputs)
        if masks and module is None and not registry.segments(architecture):
            architecture = backbone.with_decoder(architecture, spec, {}, None)
            net = registry.rebuild(architecture)
    if registry.segments(architecture) and not masks:
        raise UserError(f"{architecture.name} is for images with masks, and this data has none.")
    return Design(
        net, architecture, spec, network.variable_shapes(net, architecture.name, shape, outputs, masks)
    )


def fitted(found: InputSpec, settings: Settings, source: Stored | None, task: str) -> InputSpec:
    """The data as the network will take it."""
    inputs = backbone.inputs(found, source.spec.input, settings, task) if source else found
    if settings.data.random_crop:
        inputs = random_crops.for_evaluation(inputs, task)
    elif settings.data.cache_side:
        raise UserError(
            "data.cache_side goes with data.random_crop. Other images are kept by data.resident_gb."
        )
    return dataclasses.replace(
        inputs, test_flip=settings.augment.test_flip, test_shift=settings.augment.test_shift
    )


def data_spec(inputs: InputSpec, train: Source, settings: DataSettings) -> DataSpec:
    if train.task == "segmentation":
        background_class = background.resolve_background_class(train, settings.background_class)
        return DataSpec(
            inputs,
            train.classes,
            train.task,
            background_class=background_class,
            class_colors=train.labels.colors,
        )
    if train.task != "regression":
        return DataSpec(inputs, train.classes, train.task)
    # Rounded, so that another machine's last bits do not make this look like other data.
    mean, std = (
        [float(f"{x:.12g}") for x in values] for values in (train.targets.mean(0), train.targets.std(0))
    )
    if fixed := [
        name
        for name, values in zip(train.classes, train.targets.T, strict=True)
        if min(values) == max(values)
    ]:
        raise UserError(
            f"{fixed[0]} is the same in every training example, so there is nothing to learn of it."
        )
    return DataSpec(inputs, train.classes, train.task, tuple(mean), tuple(std))


def model_section(settings: Settings, module: registry.OwnModule | None) -> dict[str, Any]:
    """The config's `model` section, or with `module` in place of its model and the options meant for that."""
    if module is None or module is settings.model.get("module"):
        return settings.model
    replaced = registry.option_names(settings.model["name"]) - registry.option_names(module)
    return {key: value for key, value in settings.model.items() if key not in replaced} | {"module": module}
