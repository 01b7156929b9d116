"""The parts of a run, with its clock, its checkpoints' contents and its results."""

import dataclasses
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import jax
from flax import linen as nn

from cnn_jax import tasks
from cnn_jax.checkpoints import Bundle, Checkpoints
from cnn_jax.data.loader import Loader
from cnn_jax.models import lora, network
from cnn_jax.models.witness import Witness
from cnn_jax.settings import Settings
from cnn_jax.specs import Architecture, Calibration, DataSpec
from cnn_jax.tasks.outcomes import Outcomes
from cnn_jax.training.devices import Devices


@dataclass
class Job:
    settings: Settings
    module: nn.Module
    architecture: Architecture
    spec: DataSpec  # without calibration, which each checkpoint has its own of
    devices: Devices
    loaders: dict[str, Loader]  # by role
    checkpoints: Checkpoints
    provenance: dict[str, Any]  # stored in every checkpoint
    started: float  # by time.perf_counter

    def __post_init__(self) -> None:
        self.task = tasks.for_data(
            self.spec, self.loaders["train"].targets if self.provenance["balance"] else None
        )
        self.witness = Witness(self.module, self.spec.input.shape) if self.architecture.custom else None
        if (step := self.checkpoints.latest_step) is not None:
            self.started -= self.checkpoints.describe(step)[2]["seconds"]

    def save(
        self,
        step: int,
        variables: network.Variables,
        optimizer: Any,
        about: dict[str, Any],
        score: tuple[float, ...] | None,
        calibration: Calibration,
    ) -> None:
        run, variables = self.provenance | about, jax.device_get(variables)
        run |= {
            "witness": self.witness and self.witness.record(variables),
            "seconds": time.perf_counter() - self.started,
        }
        spec = dataclasses.replace(self.spec, calibration=calibration)
        self.checkpoints.save(step, Bundle(self.architecture, spec, variables), optimizer, run, score)

    def fit_calibration(self, validation: Outcomes | None) -> Calibration:
        """Fit it to the `validation` outcomes of the uncalibrated network."""
        if not self.settings.train.calibrate:
            return Calibration()
        return self.task.calibrate(validation, self.loaders["train"].targets)

    def results(
        self,
        test: dict[str, Any],
        validation: dict[str, Any] | None,
        best: int,
        steps: int,
        params: Any,
        trainable: Collection[network.Path] | None,
        rate: float,
    ) -> dict[str, Any]:
        """For results.json. `test` measures the checkpoint of step `best`, which has these `params`."""
        calibration = self.checkpoints.describe(best)[1].calibration
        arrays = network.flat(params)
        return {
            "test": test,
            **({"validation": validation} if validation else {}),
            "calibration": dataclasses.asdict(calibration),
            "best_step": best,
            "steps": steps,
            "parameters": network.count([arrays[path] for path in arrays if path[-1] not in lora.FACTORS]),
            "trainable_parameters": network.count(
                [arrays[path] for path in arrays if not trainable or ("params", *path) in trainable]
            ),
            "train_images_per_second": rate,
            "seconds": time.perf_counter() - self.started,
        }
