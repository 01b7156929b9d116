"""One run of one experiment."""

import hashlib
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

import cnn_jax

from . import smoke
from .sources import DATA_SETS

SCALES = ("smoke", "cpu", "full")
Arrays = dict[str, np.ndarray]
Keys = dict[str, Any]  # dotted keys of a config
T = TypeVar("T")

_FROZEN = {"train.epochs": 1, "train.optimizer": "sgd", "train.muon_step": 0.0, "train.learning_rate": 1e-12}


class Lab:
    """Gives an experiment its data and its runs, and collects what it finds."""

    def __init__(self, scale: str, workdir: Path, sources: Mapping[str, str]) -> None:
        self.scale, self.workdir, self.sources = scale, workdir / scale, sources
        self.setting = ""  # in a sentence or two
        self.claims: list[dict[str, Any]] = []
        self.figures: dict[str, Any] = {}
        self.runs: dict[str, dict[str, Any]] = {}
        self.used: list[str] = []  # data sets
        self._results: dict[str, dict[str, Any]] = {}
        self._started = time.perf_counter()

    @property
    def seconds(self) -> float:
        """What it takes from nothing: a run that is reused counts with the time that it took."""
        return time.perf_counter() - self._started + sum(run["seconds"] for run in self.runs.values())

    def by_scale(self, cpu: T, full: T, smoke: T | None = None) -> T:
        return {"smoke": cpu if smoke is None else smoke, "cpu": cpu, "full": full}[self.scale]

    def source(self, name: str) -> str:
        """Where a data set is, as `cnn_jax.train` takes it."""
        self.used += [name] * (name not in self.used)
        if name in self.sources:
            return self.sources[name]
        if self.scale == "smoke" and name != "mnist1d":
            return "mnist_sample"
        if not DATA_SETS[name].default:
            raise cnn_jax.UserError(f"This needs --data={name}=PATH. {DATA_SETS[name].how}.")
        return DATA_SETS[name].default

    def data(self, name: str, **options: Any) -> Arrays:
        """A data set as arrays. `options` are those of `cnn_jax.load_data`."""
        options = smoke.data_options(options) if self.scale == "smoke" else options
        data, wanted = cnn_jax.load_data(self.source(name), **options), DATA_SETS[name].classes
        if wanted and (found := len(data.get("classes", ()))) != wanted:
            raise cnn_jax.UserError(f"{self.source(name)} has {found} classes, and {name} has {wanted}.")
        return data

    def pretrained(self, name: str) -> str:
        """The name of published weights. The smoke scale downloads none, and trains a stand-in."""
        if self.scale != "smoke":
            return name
        keys = {"model.name": "resnet18", "model.depths": (1,), "model.width": 8, "model.small_stem": False}
        data = cnn_jax.load_data("mnist_sample", **smoke.data_options({}))
        return str(self.train("stand-in", None, data, keys)[0].workdir)

    def train(
        self,
        name: str,
        config: str | None,
        data: Any,
        keys: Keys,
        seeds: int = 3,
        rates: Sequence[float] = (),
    ) -> list["cnn_jax.Run"]:
        """A run for each seed. Of several learning `rates`, the first seed picks one on validation."""
        if self.scale == "smoke":
            seeds, rates = 1, rates[:1]
        if rates:
            tried = {
                rate: self._run(name, config, data, {**keys, "train.learning_rate": rate}) for rate in rates
            }
            best = max(rates, key=lambda rate: tried[rate].results["validation"]["accuracy"])
            keys = {**keys, "train.learning_rate": best}
        return [self._run(name, config, data, {**keys, "seed": seed}) for seed in range(seeds)]

    def untrained(self, name: str, config: str | None, data: Any, keys: Keys, seed: int = 0) -> "cnn_jax.Run":
        """A network with its first weights, whose BatchNorm has the data's statistics."""
        return self._run(f"untrained-{name}", config, data, {**keys, **_FROZEN, "seed": seed})

    def finished(self, name: str, config: str | None, keys: Keys) -> Path | None:
        """The workdir of the first seed's run, if that is done. It takes no data to find."""
        workdir = self._place(name, config, keys)[1]
        return workdir if (workdir / "results.json").exists() else None

    def claim(
        self, claim: str, reference: str, ours: Mapping[str, ArrayLike], holds: Any, form: str = ".1%"
    ) -> None:
        """`ours` has the figures that decide it, each a number or one for each seed, in this `form`."""
        values = {name: np.ravel(scores).tolist() for name, scores in ours.items()}
        self.claims.append(
            {"claim": claim, "reference": reference, "ours": values, "form": form, "holds": bool(holds)}
        )

    def _place(self, name: str, config: str | None, keys: Keys) -> tuple[Any, Path]:
        """The config's digest is in the name, so an edited experiment trains only what has changed."""
        whole = cnn_jax.get_config(config, {"train.report": False} | keys)
        whole = smoke.shrunk(whole) if self.scale == "smoke" else whole
        digest = hashlib.sha256(whole.to_json(sort_keys=True).encode()).hexdigest()[:6]
        return whole, self.workdir / f"{'-'.join(name.replace(',', '').split())}-seed{whole.seed}-{digest}"

    def _run(self, name: str, config: str | None, data: Any, keys: Keys) -> "cnn_jax.Run":
        (whole, workdir), before = self._place(name, config, keys), time.perf_counter()
        if workdir.name in self.runs:
            return cnn_jax.Run(workdir, self._results[workdir.name])
        print(f"\n== {workdir.name}", file=sys.stderr)
        run = cnn_jax.train(whole, workdir, data=data)
        self._started += time.perf_counter() - before
        self._results[workdir.name] = run.results
        self.runs[workdir.name] = {"seed": whole.seed, "learning_rate": whole.train.learning_rate} | {
            key: run.results[key] for key in ("parameters", "steps", "seconds")
        }
        return run
