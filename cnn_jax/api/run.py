"""From a config to a finished run."""

import contextlib
import functools
import importlib.metadata
import json
import platform
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cnn_jax import hosts, layers, remote, report
from cnn_jax.api import (
    introduce,
    loaders,
    resume_validation,
    transfer,
)
from cnn_jax.api.model import Model, load
from cnn_jax.api.run_plan import RunPlan, resolve_run
from cnn_jax.checkpoints import Checkpoints, Stored
from cnn_jax.config import ConfigLike
from cnn_jax.console import log_info
from cnn_jax.data import leakage, legacy_splits, readers
from cnn_jax.models import registry
from cnn_jax.training import history
from cnn_jax.training.job import Job
from cnn_jax.training.trainer import Trainer
from cnn_jax.training.workdir import Workdir, write_json, write_whole

_PACKAGES = ("cnn-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


@dataclass(frozen=True)
class Run:
    """A finished run."""

    workdir: Any  # a Path, or for one in a bucket its address
    results: dict[str, Any] = field(repr=False)  # as in results.json
    module: registry.OwnModule | None = field(default=None, repr=False)

    @functools.cached_property
    def model(self) -> Model:
        """The checkpoint that was best on validation."""
        return load(self.workdir, module=self.module)

    @property
    def history(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl."""
        return history.read(Workdir(self.workdir))


def train(
    config: ConfigLike | None,
    workdir: str | Path,
    *,
    data: readers.DataLike | None = None,
    module: registry.OwnModule | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Train a network, test it and write its report. Called again, it resumes, or returns the finished run.

    Args:
        config: "auto" to choose one from the data, a built-in name, a file, or a config from `get_config`.
        workdir: the folder for checkpoints, curves and results. It may be in a bucket, as in gs://runs/first.
        data: replaces the config's `data.source`. May be arrays: `(x, y)` or `{"x_train": x, ...}`.
        module: your own Linen module, class or instance, in place of the config's model. In transfer, the
            one that the source trained.
        overrides: dotted keys to change, as in `{"train.epochs": 3}`.
    """
    layers.configure_process()
    directory = Workdir(workdir, training=True)
    with hosts.together(), directory.opened():
        start_time = time.perf_counter()
        plan = resolve_run(config, directory, data, module, overrides or {})
        results = _execute_run(plan, directory, start_time)
    return Run(directory.name if remote.is_remote(workdir) else directory.path, results, plan.own_module)


def _execute_run(plan: RunPlan, workdir: Workdir, start_time: float) -> dict[str, Any]:
    """Return the results of the planned run, training whatever the workdir still lacks."""
    resume_validation.check_hosts_agree(plan.config_record, plan.provenance["fingerprint"])
    workdir.check(plan.config_record)
    with workdir.lock(), Checkpoints(workdir.checkpoints, workdir.publish) as checkpoints:
        # Checked again under the lock, since another process may have started in between.
        shorter_epochs = workdir.check(plan.config_record)
        results = hosts.from_leader(lambda: _load_results(workdir))
        if shorter_epochs or not results:
            checkpoints.recover()
        previous = resume_validation.find_previous_run(workdir)
        resume_validation.check_same_data(
            workdir, previous, plan.provenance, plan.data, plan.pixel_statistics
        )
        resume_validation.check_same_code(workdir, previous, plan.net.module, plan.provenance["code"])
        if results:
            resume_validation.check_result_checkpoint(workdir, checkpoints, results)
        if results and not shorter_epochs:
            log_info(f"{workdir} holds this run, finished.")
            return results

        provenance = plan.provenance | _resolve_run_rules(plan, previous)
        dataset, legacy_exclusions = legacy_splits.exclude_copies(plan.data.splits, provenance)
        exclusions = plan.data.exclusions + legacy_exclusions
        summary = introduce.describe_run(plan, dataset)
        log_info("\n".join(f"{heading:8}{text}" for heading, text in summary.items()))
        leakage.log_exclusions(exclusions)

        net, settings, devices = plan.net, plan.settings, plan.devices
        split_loaders = loaders.open_loaders(
            dataset, net.spec, devices.shared, settings.data, plan.decoded_images, check_files=not previous
        )
        notes = introduce.create_config_notes(plan, dataset)
        hosts.from_leader(
            lambda: _initialize_workdir(workdir, plan, notes, shorter_epochs if previous else 0)
        )
        parts = net.module, net.architecture, net.spec
        job = Job(settings, *parts, devices, split_loaders, checkpoints, provenance, start_time)
        if plan.transfer_plan:
            results, test = transfer.run(job, workdir, plan.backbone, net.shapes, plan.transfer_plan)
        else:
            results, test = Trainer(job).run(workdir)
        results |= {"copies": exclusions, "devices": str(devices), "versions": _get_versions()}

        def finalize_run() -> dict[str, Any]:
            if settings.train.report:
                report.write(workdir, job, test, results, summary, plan.command)
            write_json(workdir.results, results)  # last, since it marks the run as finished
            workdir.publish()
            return _load_results(workdir)

        return hosts.from_leader(finalize_run)


def _resolve_run_rules(plan: RunPlan, previous: Stored | None) -> dict[str, Any]:
    """A run keeps the rules that it began with, and earlier checkpoint formats lack some."""
    if previous is None:
        return {"copies": [], "balance": plan.settings.train.balance, "deduplicated": True}
    defaults = {"copies": [], "balance": False, "deduplicated": False}
    return {key: previous.run.get(key, default) for key, default in defaults.items()}


def _get_versions() -> dict[str, str]:
    versions = {package: importlib.metadata.version(package) for package in _PACKAGES}
    return {"python": platform.python_version()} | versions


def _load_results(workdir: Workdir) -> dict[str, Any]:
    """Empty unless the run is finished. A damaged file is written again."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        return json.loads(workdir.results.read_bytes())
    return {}


def _initialize_workdir(workdir: Workdir, plan: RunPlan, notes: dict[str, Any], shorter_epochs: int) -> None:
    """`shorter_epochs` is the number of epochs that the run had, if it now has more."""
    extensions = (workdir.stored_config() or {}).get("found", {}).get("extended_from", [])
    if shorter_epochs:
        epochs = plan.settings.train.epochs
        log_info(f"Going on from {shorter_epochs} epochs to {epochs}, on the longer run's schedule.")
        for path in (workdir.report, workdir.results):
            if path.exists():
                path.replace(path.with_stem(f"{path.stem}-{shorter_epochs}-epochs"))
        extensions = [*extensions, shorter_epochs]
    if extensions:
        notes = notes | {"extended_from": extensions}
    write_json(workdir.config, plan.config_record | {"found": notes})
    write_whole(workdir.contents, plan.data.manifest.to_bytes())
    workdir.publish()
