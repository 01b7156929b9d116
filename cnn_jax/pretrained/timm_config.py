"""timm's config.json, as an architecture and a spec."""

import json
from pathlib import Path
from typing import Any

from cnn_jax.errors import UserError, listing
from cnn_jax.models import registry
from cnn_jax.pretrained import imagenet
from cnn_jax.specs import Architecture, DataSpec, InputSpec

_C = {"stem_widths": (32, 32, 64)}
_D = _C | {"pooled_skips": True}
_T = _D | {"stem_widths": (24, 32, 64)}
_RESNET26 = {"name": "resnet50", "depths": (2, 2, 2, 2)}
_CONVNEXTS = {name: {"name": name} for name in registry.MODELS if name.startswith("convnext_")} | {
    f"convnext_{size}": {"name": "convnext_base", "width": width}
    for size, width in (("large", 192), ("xlarge", 256))
}

# timm's name for each architecture that loads, with the `model` section that builds it.
ARCHITECTURES: dict[str, dict[str, Any]] = {
    **{
        f"resnet{depth}{letter}": {"name": f"resnet{depth}", **variant}
        for letter, variant, depths in (
            ("", {}, (18, 34, 50, 101, 152)),
            ("d", _D, (18, 34, 50, 101, 152)),
            ("c", _C, (50, 101, 152)),
            ("s", {"stem_widths": (64, 64, 128)}, (50, 101, 152)),
        )
        for depth in depths
    },
    "resnet10t": {"name": "resnet18", "depths": (1, 1, 1, 1), **_T},
    "resnet14t": {"name": "resnet50", "depths": (1, 1, 1, 1), **_T},
    "resnet26": _RESNET26,
    "resnet26d": _RESNET26 | _D,
    "resnet26t": _RESNET26 | _T,
    "resnet200d": {"name": "resnet152", "depths": (3, 24, 36, 3), **_D},
    **{f"wide_resnet{depth}_2": {"name": f"resnet{depth}", "inner_factor": 2} for depth in (50, 101)},
    **{
        f"resnext{depth}_{groups}x{each}d": {
            "name": f"resnet{depth}",
            "groups": groups,
            "inner_factor": groups * each // 64,
        }
        for depth, groups, each in ((50, 32, 4), (101, 32, 4), (101, 32, 8), (101, 32, 16), (101, 64, 4))
    },
    **{
        f"vgg{depth}{norm}": {
            "name": f"vgg{depth}",
            "batch_norm": bool(norm),
            "dense_head": True,
            "sliding_head": True,
            "dropout": 0.0,
        }
        for depth in (11, 13, 16, 19)
        for norm in ("", "_bn")
    },
    **_CONVNEXTS,
    **{
        name.replace("_", "v2_"): section | {"response_norm": True}
        for name, section in _CONVNEXTS.items()
        if name != "convnext_xlarge"
    },
}

_AS_PUBLISHED = {"small_stem": False, "patch": 4}  # which would otherwise follow the image's size
# These change nothing in a trained network, or are read from elsewhere in the file.
_HARMLESS_ARGUMENTS = {
    "num_classes",
    "in_chans",
    "drop_rate",
    "drop_path_rate",
    "drop_block_rate",
    "zero_init_last",
}
_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "box", "hamming", "lanczos")
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_TORCHVISION = {"input_size": (3, 224, 224), "interpolation": "bilinear", "crop_pct": 0.875, **_IMAGENET}


def read(file: Path, name: str) -> tuple[Architecture, DataSpec]:
    try:
        config = json.loads(file.read_bytes())
        section = _section(config, name)
        preparation = config.get("pretrained_cfg", config)  # older files have one level
        count = int(config.get("num_classes", preparation.get("num_classes")))
        return _describe(section, _input(preparation, name), _classes(config, count, name))
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(
            f"The config.json of {name} is not timm's ({type(error).__name__}: {error})."
        ) from error


def alexnet(count: int) -> tuple[Architecture, DataSpec]:
    """torchvision's, whose file comes with no config."""
    return _describe({"name": "alexnet"}, _input(_TORCHVISION, "alexnet"), _classes({}, count, "alexnet"))


def _describe(
    section: dict[str, Any], inputs: InputSpec, classes: tuple[str, ...]
) -> tuple[Architecture, DataSpec]:
    fixed = {key: _AS_PUBLISHED[key] for key in _AS_PUBLISHED.keys() & registry.option_names(section["name"])}
    built = registry.create(section | fixed, inputs.shape, len(classes))[1]
    head = {} if classes else {"num_classes": 0, "layer": "features", "grid": 1}
    return Architecture(built.name, built.options, head=head), DataSpec(inputs, classes)


def _section(config: dict[str, Any], name: str) -> dict[str, Any]:
    architecture = config.get("architecture")
    if architecture not in ARCHITECTURES:
        what = f"is a {architecture}, which is not supported" if architecture else "is not a timm model"
        raise UserError(f"{name} {what}. These timm architectures load: {', '.join(ARCHITECTURES)}.")
    arguments = [("global_pool", config.get("global_pool", "avg")), *config.get("model_args", {}).items()]
    if changed := [
        f"{key}={value}"
        for key, value in arguments
        if key not in _HARMLESS_ARGUMENTS and (key, value) != ("global_pool", "avg")
    ]:
        raise UserError(f"{name} changes {architecture} in a way that is not supported: {listing(changed)}.")
    return ARCHITECTURES[architecture]


def _input(preparation: dict[str, Any], name: str) -> InputSpec:
    channels, height, width = map(int, preparation["input_size"])
    mode, method = preparation.get("crop_mode") or "center", preparation["interpolation"]
    fraction = float(preparation.get("crop_pct") or 0.875)
    if mode not in ("center", "squash") or method not in _INTERPOLATIONS or not 0.1 <= fraction <= 1:
        raise UserError(
            f"{name} prepares images in a way that is not supported: crop_mode={mode}, "
            f"interpolation={method}, crop_pct={fraction}."
        )
    mean, std = (tuple(map(float, preparation[key])) for key in ("mean", "std"))
    if {len(mean), len(std)} - {1, channels}:
        raise ValueError(f"mean and std must have {channels} values")
    return InputSpec(
        (height, width, channels),
        "uint8",
        255.0,
        mean,
        std,
        interpolation=method,
        keep_aspect=mode == "center",
        crop_fraction=fraction,
    )


def _classes(config: dict[str, Any], count: int, name: str) -> tuple[str, ...]:
    known = imagenet.classes(count)
    names = config.get("label_names") or config.get("labels") or known or range(count)
    if isinstance(names, dict) and names is not known:
        names = [names[str(i)] for i in range(count)]
    if len(names) != count:
        raise UserError(f"{name} has {count} classes, but {len(names)} label_names.")
    return tuple(known.get(label, label) for label in map(str, names))
