"""A new head for a frozen backbone, from features that are computed once."""

import dataclasses
import time
from typing import Any, NamedTuple

import numpy as np

from cnn_jax import layers, tasks
from cnn_jax.errors import UserError
from cnn_jax.models import network
from cnn_jax.specs import Calibration
from cnn_jax.tasks import Classification
from cnn_jax.training import output_fingerprint
from cnn_jax.training.evaluate import Evaluation, Evaluator
from cnn_jax.training.job import Job
from cnn_jax.transfer import linear

MOST_FEATURES = 2_000_000_000  # over all examples. They are held in memory, thrice while the head is fitted.


def check_size(examples: int, shapes: network.Variables) -> None:
    if examples * (width := shapes["params"]["head"]["kernel"].shape[0]) > MOST_FEATURES:
        raise UserError(
            f"{width:,} features of {examples:,} examples are more than the {MOST_FEATURES:,} values that "
            "a new head is fitted on. Lower transfer.grid, or take a part with data.train_split."
        )


class FittedProbe(NamedTuple):
    variables: network.Variables  # with the head
    penalty: float  # that validation chose
    calibration: Calibration
    outputs: list[list[float]]  # its output fingerprint
    uncalibrated_validation: dict[str, Any] | None  # metrics, as the training curves have them
    validation: dict[str, Any] | None


class Probe:
    def __init__(self, job: Job) -> None:
        self._job = job
        # The head is linear, so the mean of the test-time views' features gives the mean of their logits.
        self._headless = Evaluator(job.module.clone(num_classes=0), job.spec, job.devices)
        self._arrivals: list[tuple[float, int]] = []  # each batch's time and size

    @property
    def images_per_second(self) -> float:
        """After the first batch, which arrives once the compiler is done and the second has started."""
        if len(steady := self._arrivals) < 3:
            return 0.0
        return sum(size for _, size in steady[2:]) / (steady[-1][0] - steady[0][0])

    def fit(self, backbone: network.Variables) -> FittedProbe:
        job, task = self._job, self._job.task
        examples = {
            role: linear.Examples(self._features(backbone, role), loader.targets)
            for role, loader in job.loaders.items()
            if role != "test"
        }
        boosts, validation = (
            task.class_weights if isinstance(task, Classification) else (),
            examples.get("validation"),
        )
        head = linear.fit(
            examples["train"], validation, len(job.spec.classes), job.settings.transfer.penalty, boosts
        )
        params = backbone.get("params", {}) | {"head": {"kernel": head.kernel, "bias": head.bias}}
        batch_size = job.devices.round_up(layers.inference_batch_size(job.spec.input.shape))
        batch = output_fingerprint.create_batch(job.spec.input, batch_size)
        outputs = output_fingerprint.sample_outputs(head(self._headless.compute_batch(backbone, batch)))
        variables = backbone | {"params": params}
        if validation is None:
            return FittedProbe(variables, head.penalty, job.fit_calibration(None), outputs, None, None)
        logits = head(validation.features)
        uncalibrated = self._measure(logits, "validation", Calibration())
        calibration = job.fit_calibration(uncalibrated.outcomes)
        calibrated = self._measure(logits, "validation", calibration)
        return FittedProbe(
            variables, head.penalty, calibration, outputs, uncalibrated.metrics, calibrated.metrics
        )

    def test(self, variables: network.Variables, calibration: Calibration) -> Evaluation:
        backbone = network.nested(
            {path: x for path, x in network.flat(variables).items() if path[1] != "head"}
        )
        head = linear.Head(**variables["params"]["head"], penalty=0)
        return self._measure(head(self._features(backbone, "test")), "test", calibration)

    def _measure(self, outputs: np.ndarray, role: str, calibration: Calibration) -> Evaluation:
        task = tasks.for_data(dataclasses.replace(self._job.spec, calibration=calibration))
        source = self._job.loaders[role].source
        outcomes = task.outcomes(calibration.apply(outputs), source.targets)
        return Evaluation(task.metrics(outcomes, source.sampling_units), outcomes, [])

    def _features(self, backbone: network.Variables, role: str) -> np.ndarray:
        size, parts = layers.inference_batch_size(self._job.spec.input.shape), []
        for batch in self._headless.outputs(backbone, self._job.loaders[role], size, f"Features of {role}"):
            parts.append(batch)
            self._arrivals.append((time.perf_counter(), len(batch)))
        if not np.isfinite(features := np.concatenate(parts)).all():
            raise UserError(
                f"The features of the {role} split are not finite. Check transfer.source's weights."
            )
        return features
