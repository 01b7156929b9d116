"""The steps of a run that starts from a trained network."""

import dataclasses
from typing import Any

import jax

from cnn_jax import hosts, layers
from cnn_jax.api import stored
from cnn_jax.api.design import Design
from cnn_jax.checkpoints import Stored
from cnn_jax.console import log_info
from cnn_jax.data.manifest import Manifest
from cnn_jax.data.splits import Splits
from cnn_jax.errors import UserError
from cnn_jax.models import network, registry
from cnn_jax.settings import Settings, TransferSettings
from cnn_jax.specs import Calibration
from cnn_jax.training.evaluate import Evaluation
from cnn_jax.training.history import History
from cnn_jax.training.job import Job
from cnn_jax.training.trainer import BASELINE_SCORE, Trainer
from cnn_jax.training.workdir import Workdir
from cnn_jax.transfer import adapter, probe
from cnn_jax.transfer.plan import Plan

# The modes in which each key means something.
_MODES = dict.fromkeys(("layer", "grid", "penalty"), ("probe", "finetune", "lora")) | {
    "stages": ("finetune", "lora"),
    "update_statistics": ("finetune",),
    "rank": ("lora",),
}


def with_mode(settings: Settings, task: str) -> Settings:
    """A U-Net that is given a source fine-tunes it."""
    if task == "segmentation" and settings.transfer.source and settings.transfer.mode == "none":
        return dataclasses.replace(settings, transfer=dataclasses.replace(settings.transfer, mode="finetune"))
    return settings


def origin(
    settings: Settings,
    module: registry.OwnModule | None,
    folder: Workdir | None = None,
    earlier: Stored | None = None,
) -> Stored | None:
    """What a run starts from. Once its folder has a checkpoint that is it, so the source may be gone."""
    source, mode = settings.transfer.source, settings.transfer.mode
    if source and mode == "none":
        raise UserError("transfer.source needs a way to use it. Add --config=probe, finetune or lora.")
    for key, modes in _MODES.items():
        if mode not in modes and getattr(settings.transfer, key) != getattr(TransferSettings(), key):
            raise UserError(f"transfer.{key} is for --config={' or '.join(modes)}. Drop it, or use that.")
    if mode == "none":
        return None
    if not source:
        raise UserError(
            f"transfer.mode={mode} needs a transfer.source. Start from --config={mode}, which has one."
        )
    if folder:  # before the network is built from its checkpoint, which may be another run's
        folder.check(
            {"transfer": dataclasses.asdict(settings.transfer) | {"source": stored.canonical(source)}}
        )
    return earlier or stored.find(source, module=module)


def plan(settings: Settings, net: Design, dataset: Splits) -> Plan:
    if dataset.task != "segmentation":
        probe.check_size(sum(map(len, dataset.by_role.values())), net.shapes)
    return Plan(settings, net.module, net.shapes, net.spec)


def run(
    job: Job, folder: Workdir, frozen: network.Variables, shapes: network.Variables, plan: Plan
) -> tuple[dict[str, Any], Evaluation]:
    """Add the new layers, which gives the checkpoint of step 0, and then train what the plan says."""
    settings, record = job.settings.transfer, {}
    if job.spec.task == "segmentation":
        if job.checkpoints.latest_step is None:
            _add_decoder(job, frozen, plan)
    else:
        prober = probe.Probe(job)
        variables = None
        if job.checkpoints.latest_step is None:
            variables = _fit_head(job, folder, frozen, plan, prober)
        _, spec, saved = job.checkpoints.describe(job.checkpoints.latest_step or 0)
        record = {"penalty": saved["penalty"]}
        job.provenance.update(record, baseline=saved.get("baseline"))
        if settings.mode == "probe":
            test = prober.test(variables or job.checkpoints.bundle(0).variables, spec.calibration)
            rate = saved["images_per_second"]
            results = job.results(test.metrics, saved["validation"], 0, 0, shapes["params"], plan.rates, rate)
            return results | record, test

    baseline = job.provenance.get("baseline")
    results, test = Trainer(job, plan.rates, baseline, plan.prepare_for_training).run(folder)
    if baseline and job.settings.train.keep == "last" and results["best_step"] < results["steps"]:
        kept = f"step {results['best_step']:,}" if results["best_step"] else "the probe"
        log_info(f"The last checkpoint is clearly worse than the linear probe on validation. Keeping {kept}.")
    elif baseline and not results["best_step"]:
        log_info("Every checkpoint is clearly worse than the linear probe on validation. Keeping the probe.")
    if settings.mode == "lora":
        bundle = job.checkpoints.bundle(results["best_step"])
        manifest = Manifest.from_arrays(folder.load_manifest())
        source = stored.canonical(settings.source)
        hosts.from_leader(lambda: adapter.write(folder.adapter, bundle, source, manifest))
    return results | record, test


def _add_decoder(job: Job, frozen: network.Variables, plan: Plan) -> None:
    known = network.flat(frozen)

    def new_layers(seed: int) -> dict[network.Path, Any]:
        x = jax.numpy.zeros((1, *job.spec.input.shape))
        fresh = network.flat(network.initialize(job.module, x, jax.random.key(seed)))
        return {path: array for path, array in fresh.items() if path not in known}

    variables = network.nested(known | layers.jit_for_one_call(new_layers)(job.settings.seed))
    metadata: dict[str, Any] = {"validation": None, "steady": {}}
    job.save(0, plan.start(variables, job.settings.seed), None, metadata, None, Calibration())


def _fit_head(
    job: Job, folder: Workdir, frozen: network.Variables, plan: Plan, prober: probe.Probe
) -> network.Variables:
    fitted = prober.fit(frozen)
    line = f"Head fitted with penalty {fitted.penalty:.2g}"
    with History(folder, -1) as history:
        if fitted.uncalibrated_validation:
            history.write("validation", 0, 0, fitted.uncalibrated_validation)
            line += f"  validation {job.task.headline(fitted.uncalibrated_validation)}"
    log_info(line)
    baseline = None
    if fitted.uncalibrated_validation and job.settings.transfer.probe_fallback:
        baseline = {key: x for key, x in fitted.uncalibrated_validation.items() if isinstance(x, int | float)}
    metadata = {
        "validation": fitted.validation,
        "baseline": baseline,
        "penalty": fitted.penalty,
        "outputs": fitted.outputs,
        "images_per_second": prober.images_per_second,
        "steady": {},
    }
    # Without a score, this checkpoint is superseded by the first that is trained.
    score = BASELINE_SCORE if baseline else None
    job.save(0, plan.start(fitted.variables, job.settings.seed), None, metadata, score, fitted.calibration)
    return fitted.variables
