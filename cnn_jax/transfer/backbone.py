"""Fitting a trained network to new data: its input, its architecture and its weights."""

import dataclasses
from typing import Any

import numpy as np

from cnn_jax.checkpoints import Stored
from cnn_jax.errors import UserError, listing, unknown
from cnn_jax.models import anatomy, lora, network, registry
from cnn_jax.models.unet import UNet
from cnn_jax.settings import Settings
from cnn_jax.specs import Architecture, DataSpec, InputSpec, format_shape

_STRIDE = 32  # ImageNet's networks halve an image five times
DECODER_OPTIONS = ("width", "skips", "shrink")  # the options of a U-Net that hold on any encoder


def architecture(
    source: Stored, settings: Settings, spec: DataSpec, own: registry.OwnModule | None
) -> Architecture:
    """The source's, with any options that the config changes, cut and with a new head or a decoder."""
    old, changes, outputs = source.architecture, dict(settings.model), {"num_classes": len(spec.classes)}
    masks, name = spec.task == "segmentation", changes.pop("name")
    changes.pop("module", None)
    if own is not None and not old.custom:
        raise UserError(f"The network comes from transfer.source, a {old.name}. Drop your own module.")
    decoder = {}
    if masks and name == "unet" != old.name:  # then the config's options are the decoder's
        decoder, changes = registry.checked_options(name, changes), {}
    elif name not in (Settings().model["name"], old.name) and not old.custom:
        raise UserError(f"The network comes from transfer.source, a {old.name}. Drop model.name={name}.")
    options = old.options if old.custom else old.options | registry.checked_options(old.name, changes)
    plain = Architecture(old.name, options, old.custom)

    if masks and "taps" in old.head:
        return dataclasses.replace(plain, head=old.head | decoder | outputs)
    if masks and source.spec.task == "segmentation":
        return dataclasses.replace(plain, options=options | (outputs if "num_classes" in options else {}))
    if masks:
        return with_decoder(plain, spec, decoder, own, settings.transfer.layer)
    head: dict[str, Any] = {"layer": settings.transfer.layer, "grid": settings.transfer.grid}
    if old.head and head["layer"] == "features":  # of a network that was cut before
        head = {"layer": old.head["taps"][-1], "grid": head["grid"]} if "taps" in old.head else old.head
    return dataclasses.replace(plain, head=head | outputs)


def with_decoder(
    plain: Architecture,
    spec: DataSpec,
    options: dict[str, Any],
    own: registry.OwnModule | None,
    last: str = "",
) -> Architecture:
    """A U-Net with this network as its encoder: the stem and the stages, up to the `last` if that is one."""
    module, shape = registry.rebuild(plain, own), spec.input.shape
    rows = anatomy.describe(module, network.variable_shapes(module, plain.name, shape, 0), shape)
    taps = [row.name for row in rows if row.kind == "tap" and len(row.shape) == 3 and "/" not in row.name]
    if not taps:
        raise UserError(f"{plain.name} has no feature maps for a U-Net to decode. Use --config=unet.")
    if last not in ("", "features", *taps):
        raise unknown("stage", last, taps)
    decoder = {
        field.name: field.default for field in dataclasses.fields(UNet) if field.name in DECODER_OPTIONS
    } | options
    cut = {
        "taps": tuple(taps[: taps.index(last) + 1] if last in taps else taps),
        "num_classes": len(spec.classes),
    }
    return dataclasses.replace(plain, head=decoder | cut)


def new_layers(spec: DataSpec) -> tuple[str, ...]:
    """Those that train in every mode."""
    return ("head", "decoder") if spec.task == "segmentation" else ("head",)


def inputs(found: InputSpec, known: InputSpec, settings: Settings, task: str) -> InputSpec:
    """How to prepare data that is as `found` for a network that learned from data as `known`."""
    sides, channels = found.shape[:-1], found.shape[-1]
    if len(found.shape) != len(known.shape):
        shapes = format_shape(known.shape), format_shape(found.shape)
        raise UserError(
            "transfer.source takes inputs of {}, and this data is {}. Use --config=scratch.".format(*shapes)
        )
    if not settings.data.image_size and task != "segmentation":
        sides = _sides(sides, known.shape[:-1], settings.transfer.min_image_size)
    alike = channels == known.shape[-1] or {channels, known.shape[-1]} == {1, 3}
    if alike and _fills_range(found) and _fills_range(known):
        found = dataclasses.replace(found, mean=known.mean, std=known.std)
    elif alike and channels > known.shape[-1]:
        found = dataclasses.replace(
            found, mean=(np.mean(found.mean).item(),), std=(np.mean(found.std).item(),)
        )
    shape = *sides, known.shape[-1] if alike else channels
    return dataclasses.replace(found, shape=shape, interpolation=known.interpolation)


def inherit(variables: network.Variables, shapes: network.Variables, channels: int) -> network.Variables:
    """The arrays that `shapes` asks for, from those of a network that took so many `channels`."""
    arrays = network.flat(lora.merge(variables))
    taken, faults = {}, []
    for path, wanted in network.flat(shapes).items():
        if (array := arrays.get(path)) is None and path[1] == "decoder":  # which is then new
            continue
        if array is None:
            raise UserError(
                f"The trained network has no layer {path[1]}. Keep its own options, and if it was cut at a "
                "transfer.layer, choose none after that."
            )
        if array.ndim > 2 and array.shape[-2] == channels != wanted.shape[-2]:
            array = _for_channels(np.asarray(array), wanted.shape[-2])
        if array.shape != wanted.shape:
            faults.append(
                f"{'/'.join(path[1:])} ({format_shape(wanted.shape)}, but it has {format_shape(array.shape)})"
            )
        taken[path] = array
    if faults:
        raise UserError(
            f"The trained network has no weights for {listing(faults, 2)}. "
            "Keep its own image size, channels and options."
        )
    return network.nested(taken)


def _fills_range(spec: InputSpec) -> bool:
    """Return whether values span black to white. 16-bit ones and measurements seldom do.

    The normalization of photographs would make the other kinds nearly black.
    """
    if spec.percentiles:  # standardizing a sparse image would put its objects far above any trained value
        return True
    if spec.white is None or spec.dtype == "uint16":
        return False
    return spec.intensity_profile is None or spec.intensity_profile.white_is_certain


def _sides(found: tuple[int, ...], known: tuple[int, ...], least: int) -> tuple[int, ...]:
    """The data's own size, but no larger than the network knows and not too small for it."""
    if len(known) == 1 or max(known) <= least:
        return known
    scale = np.clip(max(found), least, max(known)) / max(found)
    return tuple(max(1, int(side * scale / _STRIDE + 0.25)) * _STRIDE for side in found)


def _for_channels(kernel: np.ndarray, channels: int) -> np.ndarray:
    """A first kernel for another number of channels, as timm makes it. Its response to grey stays alike."""
    if channels == 1:
        return kernel.sum(-2, keepdims=True)
    return kernel[..., np.arange(channels) % kernel.shape[-2], :] * np.float32(kernel.shape[-2] / channels)
