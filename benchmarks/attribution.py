"""Attributions, against Captum at its best batch size."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks.contest import KEEP_FREED_MEMORY, Rival, contest

Work = tuple[Callable[[], Any], int]
_BATCH_SIZES = (4, 16, 32)
_TARGET, _STEPS = 281, 50


class Job(NamedTuple):
    methods: tuple[str, ...]
    images: int
    patch: int = 32
    stride: int = 16


JOBS = {
    "occlusion, patch 32, stride 16": Job(("occlusion",), 1),
    "occlusion, patch 15, stride 12": Job(("occlusion",), 1, 15, 12),
    "saliency": Job(("saliency",), 32),
    "guided backpropagation": Job(("guided_backprop",), 32),
    "Grad-CAM": Job(("grad_cam",), 32),
    "those three at once": Job(("saliency", "guided_backprop", "grad_cam"), 32),
    "integrated gradients, 50 steps": Job(("integrated_gradients",), 1),
}


def against_captum(models: Sequence[str], turns: int) -> Iterator[dict[str, Any]]:
    """Captum runs channels last, on timm's model as it is and, if it has BatchNorm, with that folded in."""
    for model in models:
        for name, job in JOBS.items():
            if "guided_backprop" in job.methods and "convnext" in model:  # Captum guides only ReLU
                continue
            rivals = {"": Rival(functools.partial(_ours, model, job))}
            contest(rivals, 0)  # fills the compilation cache, as a first run does
            for folded in (False, True) if "resnet" in model else (False,):
                for size in _BATCH_SIZES:
                    prepare = functools.partial(_captum, model, job, size, folded)
                    rivals[f"{'folded ' * folded}{size}"] = Rival(
                        prepare, {"GLIBC_TUNABLES": KEEP_FREED_MEMORY}
                    )
            times = contest(rivals, turns)
            ours = times.pop("")
            row = {
                "model": model,
                "work": name,
                "images": job.images,
                "cnn-jax": ours.text(),
                "MB": f"{ours.peak_mb:,.0f}",
            }
            for title, sides in {"Captum": map(str, _BATCH_SIZES), "at best": times}.items():
                best = min(sides, key=lambda side: times[side].median)
                row[title] = f"{times[best].text()} ({best})"
                row[f"ratio, {title}"] = f"{times[best].median / ours.median:.2f}x"
            yield row | {"its MB": f"{times[best].peak_mb:,.0f}"}


def _pixels(job: Job) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (job.images, 224, 224, 3), np.uint8)


def _ours(name: str, job: Job) -> Work:
    import dataclasses

    import cnn_jax

    model, pixels = cnn_jax.load(name), _pixels(job)
    # Neither side resizes.
    model.spec = dataclasses.replace(
        model.spec, input=dataclasses.replace(model.spec.input, crop_fraction=1.0)
    )
    options = {"target": _TARGET, "patch": job.patch, "stride": job.stride, "steps": _STEPS}
    return lambda: list(
        cnn_jax.interpret.attribute_batches(model, pixels, job.methods, **options)
    ), job.images


def _captum(name: str, job: Job, size: int, folded: bool) -> Work:
    import warnings

    import torch
    from captum import attr
    from torch.fx.experimental.optimization import fuse

    from benchmarks import timm_side

    warnings.simplefilter("ignore")
    model = timm_side.create(name.removeprefix("timm/")).eval().requires_grad_(False)
    about, last = model.pretrained_cfg, model.feature_info[-1]["module"]
    if folded:  # tracing leaves only the innermost modules, of which this one ends the last stage
        last = [key for key, _ in model.named_modules() if key.startswith(last) and ".act" in key][-1]
        model = fuse(model)
    model, pixels = (
        model.to(timm_side.DEVICE, memory_format=torch.channels_last),
        torch.from_numpy(_pixels(job)),
    )
    mean, std = (torch.tensor(about[key], device=timm_side.DEVICE) for key in ("mean", "std"))
    window, strides = ((3, side, side) for side in (job.patch, job.stride))
    cam = functools.partial(
        attr.LayerGradCam(model, model.get_submodule(last)).attribute, relu_attributions=True
    )
    methods = {
        "saliency": attr.Saliency(model).attribute,
        "guided_backprop": attr.GuidedBackprop(model).attribute,
        "grad_cam": lambda x, target: attr.LayerAttribution.interpolate(
            cam(x, target), (224, 224), "bilinear"
        ),
        "occlusion": lambda x, target: attr.Occlusion(model).attribute(
            x, window, strides, target=target, perturbations_per_eval=size
        ),
        "integrated_gradients": functools.partial(
            attr.IntegratedGradients(model).attribute, n_steps=_STEPS, internal_batch_size=size
        ),
    }

    def work() -> list[torch.Tensor]:
        batches = (
            ((batch.to(timm_side.DEVICE) / 255 - mean) / std).permute(0, 3, 1, 2)
            for batch in pixels.split(size)
        )
        return [methods[method](x, target=_TARGET).detach().cpu() for x in batches for method in job.methods]

    return work, job.images
