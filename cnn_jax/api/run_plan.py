"""From a config and data to the plan of a run. Nothing here writes to the workdir."""

import dataclasses
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cnn_jax.api import augmentation_check, auto, loaders, resume_validation, run_config, stored, transfer
from cnn_jax.api.design import Design, data_spec, design, fitted
from cnn_jax.checkpoints import Stored
from cnn_jax.config import AUTO, ConfigLike, get_config, read_settings
from cnn_jax.data import augment, legacy_splits, preprocess, readers
from cnn_jax.data.decoded_cache import DecodedImageCache
from cnn_jax.data.leakage import PreparedSplits
from cnn_jax.data.splits import Splits
from cnn_jax.errors import UserError
from cnn_jax.models import network, registry
from cnn_jax.models.code_fingerprint import compute_code_fingerprint
from cnn_jax.settings import Settings
from cnn_jax.specs import Calibration, DataSpec, InputSpec
from cnn_jax.storage import migrations
from cnn_jax.training.devices import Devices
from cnn_jax.training.workdir import Workdir
from cnn_jax.transfer.plan import Plan


@dataclass(frozen=True)
class RunPlan:
    settings: Settings
    source: readers.DataLike
    own_module: registry.OwnModule | None
    data: PreparedSplits
    decoded_images: DecodedImageCache
    net: Design
    devices: Devices
    transfer_plan: Plan | None
    backbone: network.Variables  # the transfer source's variables, unless the run is resumed
    config_record: dict[str, Any]  # the keys of config.json
    provenance: dict[str, Any]  # identifies the data and the code, and is stored in every checkpoint
    pixel_statistics: list[float]  # of the training images
    augmentation_checks: list[augmentation_check.Check]
    implied_values: dict[str, Any]  # the keys that a run of an earlier checkpoint format lacks
    command: str  # which repeats the run


def resolve_run(
    config: ConfigLike | None,
    workdir: Workdir,
    data: readers.DataLike | None,
    module: registry.OwnModule | None,
    overrides: Mapping[str, Any],
) -> RunPlan:
    """Resolve the arguments of `train`. A run that the workdir already holds keeps its choices."""
    is_automatic = config is None or (isinstance(config, str) and config == AUTO)
    base_config = None if is_automatic else config
    stored_config = workdir.stored_config()
    settings = read_settings(get_config(base_config, overrides))
    implied_values = _find_implied_values(stored_config, settings)
    all_overrides = {**overrides, **implied_values}
    if implied_values:
        settings = read_settings(get_config(base_config, all_overrides))
    module = settings.model.get("module") if module is None else module
    source = settings.data.source if data is None else data

    previous = resume_validation.find_previous_run(workdir)
    decoded_images = DecodedImageCache(0 if settings.data.random_crop else settings.data.resident_gb * 1e9)
    prepared = loaders.prepare_splits(source, settings, previous, decoded_images)
    dataset = prepared.splits
    train = dataset.by_role["train"]
    if is_automatic:
        settings = auto.choose(train, settings.data, all_overrides, module is not None)
    settings = transfer.with_mode(settings, dataset.task)

    origin = transfer.origin(settings, module, workdir, previous)
    measured_inputs = preprocess.infer(train, settings.data, rough=bool(origin))
    spec = _resolve_data_spec(dataset, measured_inputs, settings, origin, previous)
    augment.check(settings.augment, spec.input, dataset.task)
    settings = auto.with_epochs(settings, train, spec.input)
    net = design(settings, spec, module, origin)
    transfer_plan = transfer.plan(settings, net, dataset) if origin else None
    devices = Devices(settings.train.parallel)
    if settings.transfer.mode != "probe":
        _check_start_scale(settings, net)
        devices.train_batch_size(settings.train.batch_size, len(train), settings.train.accumulate)
    backbone = stored.headless(origin, net.shapes, module) if origin and not previous else {}

    checks = []
    if is_automatic and previous and stored_config:
        checks = stored_config.get("found", {}).get("augmentation_checks", [])
    elif is_automatic:
        checks = augmentation_check.check_augmentations(settings, overrides, train, net, backbone, devices)
    settings = augmentation_check.apply_checks(settings, overrides, checks)

    record = run_config.create_config_record(settings, net.architecture, source)
    provenance = {
        "data": record["data"],
        "fingerprint": dataset.fingerprint,
        "grouped": train.groups is not None,
        "code": compute_code_fingerprint(net.module, spec.input.shape, net.shapes),
    }
    pixel_statistics = legacy_splits.list_pixel_statistics(measured_inputs)
    if origin:  # whose normalisation is in the spec, and says nothing of this data
        provenance["pixels"] = pixel_statistics
    config_name = AUTO if is_automatic else config
    return RunPlan(
        settings=settings,
        source=source,
        own_module=module,
        data=prepared,
        decoded_images=decoded_images,
        net=net,
        devices=devices,
        transfer_plan=transfer_plan,
        backbone=backbone,
        config_record=record,
        provenance=provenance,
        pixel_statistics=pixel_statistics,
        augmentation_checks=checks,
        implied_values=implied_values,
        command=run_config.format_command(config_name, overrides, record, workdir, net.architecture),
    )


def _resolve_data_spec(
    dataset: Splits, measured: InputSpec, settings: Settings, origin: Stored | None, previous: Stored | None
) -> DataSpec:
    if previous and previous.run["fingerprint"] == dataset.fingerprint:
        return dataclasses.replace(previous.spec, calibration=Calibration())
    # In transfer, `origin` is then the previous run, which `check_same_data` is going to reject.
    inputs = previous.spec.input if previous and origin else fitted(measured, settings, origin, dataset.task)
    return data_spec(inputs, dataset.by_role["train"], settings.data)


def _find_implied_values(stored_config: dict[str, Any] | None, settings: Settings) -> dict[str, Any]:
    """Return the values that a run of an earlier format began with, for keys at their defaults."""
    if stored_config is None:
        return {}

    def is_default(key: str) -> bool:
        get_value = operator.attrgetter(key)
        return get_value(settings) == get_value(Settings())

    implied_values = migrations.find_implied_values(stored_config)
    return {key: value for key, value in implied_values.items() if is_default(key)}


def _check_start_scale(settings: Settings, net: Design) -> None:
    if settings.train.start_scale < 1:
        name = net.architecture.name
        small_shape = augment.shrunk(net.spec.input.shape, settings.train.start_scale)
        if network.variable_shapes(net.module, name, small_shape, 0) != net.shapes:
            raise UserError(f"{name} takes inputs of one size only. Set train.start_scale to 1.")
