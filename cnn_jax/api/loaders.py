"""The splits of a run, and their loaders."""

import dataclasses

from jax.sharding import NamedSharding

from cnn_jax.api import stored
from cnn_jax.checkpoints import Stored
from cnn_jax.data import leakage, legacy_splits, preprocess, readers
from cnn_jax.data.crops import CropLoader
from cnn_jax.data.decoded_cache import DecodedImageCache
from cnn_jax.data.leakage import PreparedSplits
from cnn_jax.data.loader import Loader
from cnn_jax.data.manifest import Manifest
from cnn_jax.data.random_crops import RandomCropLoader
from cnn_jax.data.source import Selection
from cnn_jax.data.splits import Splits
from cnn_jax.errors import raise_for_unreadable_files
from cnn_jax.settings import DataSettings, Settings
from cnn_jax.specs import DataSpec


def prepare_splits(
    source: readers.DataLike, settings: Settings, previous: Stored | None, cache: DecodedImageCache
) -> PreparedSplits:
    """Read `source` and assign its splits, by the rules that the `previous` run in the workdir began with."""
    if previous and not previous.run.get("deduplicated"):
        dataset = legacy_splits.reassign_splits(source, settings.data, previous.run)
        if dataset:
            return PreparedSplits(dataset, legacy_splits.create_manifest(dataset), [])
    sources = readers.read(source, settings.data)
    if previous:
        prior = Manifest.from_arrays(previous.load_manifest())
    else:
        prior = stored.load_source_manifest(settings.transfer.source).inherit()
    # The segmentation loader does not use the cache, and legacy decoding gives other pixels.
    is_reusable = next(iter(sources.values())).task != "segmentation" and not settings.data.legacy_decoding
    return leakage.create_splits(sources, settings.data, prior, cache if is_reusable else None)


def create_evaluation_loader(source: Selection, spec: DataSpec, sharding: NamedSharding) -> Loader:
    """The examples may have another bit depth or unit than the training data, which is resolved here."""
    spec = dataclasses.replace(spec, input=preprocess.adapt_input_spec(spec.input, source))
    return _get_loader_class(spec)(source, spec, sharding)


def open_loaders(
    dataset: Splits,
    spec: DataSpec,
    sharding: NamedSharding,
    settings: DataSettings,
    cache: DecodedImageCache,
    check_files: bool,
) -> dict[str, Loader]:
    """Return a loader for each split. With `check_files`, raise one error for all unreadable images."""
    train = dataset.by_role["train"]
    loaders = {"train": _get_loader_class(spec)(train, spec, sharding)}
    if settings.random_crop:
        loaders["train"] = RandomCropLoader(train, spec, sharding, settings)
    inputs = dataclasses.replace(spec.input, input_white_level=settings.white_level)
    for role, split in dataset.by_role.items():
        if role != "train":
            # A carved split is a part of the training data, and so has its unit.
            is_carved = dataset.origins.get(role, "").startswith("carved")
            loaders[role] = (
                _get_loader_class(spec)(split, spec, sharding)
                if is_carved
                else create_evaluation_loader(split, dataclasses.replace(spec, input=inputs), sharding)
            )

    remaining_bytes = settings.resident_gb * 1e9
    failures: dict[str, str] = {}
    for loader in loaders.values():
        loader.decoded_images = cache
        failures |= loader.open(remaining_bytes, check_files)
        remaining_bytes -= loader.held_bytes
    cache.clear()
    raise_for_unreadable_files(failures)
    return loaders


def _get_loader_class(spec: DataSpec) -> type[Loader]:
    return CropLoader if spec.task == "segmentation" else Loader
