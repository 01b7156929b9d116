"""ImageNet's training crops from JPEG files, against torchvision's DataLoader on the same cores."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.contest import KEEP_FREED_MEMORY, Rival, contest

Work = tuple[Callable[[], Any], int]
_SIDE, _BATCH, _IMAGES, _CACHE_SIDE = 224, 128, 2048, 256
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def against_torchvision(folder: str, turns: int) -> Iterator[dict[str, Any]]:
    """Each side ends with batches of 8-bit crops. Flipping and normalising are left to the device."""
    rivals = {
        f"torchvision, {name}": Rival(
            functools.partial(_theirs, folder, name), {"GLIBC_TUNABLES": KEEP_FREED_MEMORY}
        )
        for name in ("Pillow", *["tensors"] * _decodes())
    }
    peers = list(rivals)
    rivals["cnn-jax"] = Rival(functools.partial(_ours, folder, 0))
    rivals[f"cnn-jax, data.cache_side={_CACHE_SIDE}"] = Rival(functools.partial(_ours, folder, _CACHE_SIDE))
    times = contest(rivals, turns)
    best = min(times[peer].median for peer in peers)
    for name, timing in times.items():
        yield {
            "loader": name,
            f"ms for {_IMAGES:,}": timing.text(),
            "images a second for each core": f"{_IMAGES / timing.median / _CORES:,.0f}",
            "ratio": f"{best / timing.median:.2f}x",
        }


def _rows(count: int) -> list[int]:
    """Spread over the folder, and repeated if it has too few."""
    return [i * count // _IMAGES for i in range(_IMAGES)]


def _ours(folder: str, cache_side: int) -> Work:
    import itertools

    import jax
    import numpy as np

    from cnn_jax import layers
    from cnn_jax.data import readers, splits
    from cnn_jax.data.random_crops import RandomCropLoader
    from cnn_jax.settings import DataSettings
    from cnn_jax.specs import DataSpec, InputSpec
    from cnn_jax.training.devices import Devices

    layers.configure_process()
    read = readers.read(folder)
    classes = next(iter(read.values())).classes
    source = splits.select_rows(read, splits.find_rows(read, "all"), classes, "The data")
    loader = RandomCropLoader(
        source.subset(np.array(_rows(len(source)))),
        DataSpec(InputSpec((_SIDE, _SIDE, 3), "uint8", 255.0), classes),
        Devices().shared,
        DataSettings(random_crop=0.08, cache_side=cache_side),
    )
    epochs = itertools.count()
    return lambda: sum(
        len(jax.block_until_ready(batch.inputs)) for batch in loader.shuffled(_BATCH, 0, next(epochs))
    ), len(loader)


def _decodes() -> bool:
    """Whether torchvision has its own JPEG decoder, which PyPI's build lacks beside PyTorch for CPUs."""
    import importlib.metadata

    return ("+" in importlib.metadata.version("torch")) == ("+" in importlib.metadata.version("torchvision"))


def _theirs(folder: str, decoder: str) -> Work:
    from benchmarks import any_torchvision  # noqa: F401, I001
    from torch.utils import data
    from torchvision import datasets, io
    from torchvision.transforms import v2

    crop = v2.RandomResizedCrop(_SIDE)
    if decoder == "Pillow":
        files = datasets.ImageFolder(folder, v2.Compose([crop, v2.PILToTensor()]))
    else:
        files = datasets.ImageFolder(folder, crop, loader=functools.partial(io.decode_image, mode="RGB"))
    options = {"num_workers": _CORES, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = data.DataLoader(data.Subset(files, _rows(len(files))), _BATCH, shuffle=True, **options)
    return lambda: sum(len(crops) for crops, _ in loader), len(loader.dataset)
