"""A run's folder: whose it is, and the files in it."""

import contextlib
import dataclasses
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from cnn_jax import hosts, remote
from cnn_jax.errors import UserError, listing
from cnn_jax.files import replacing
from cnn_jax.settings import Settings, flatten
from cnn_jax.storage import migrations
from cnn_jax.training.mirror import Mirror

# These do not change what is learned, so a run may resume with other values. Checkpoints identify the data
# by its content, so it may move.
_FREE_KEYS = (
    "data.source",
    "data.tfds_dir",
    "data.resident_gb",
    "train.parallel",
    "train.remat",
    "train.log_every_steps",
    "train.checkpoint_every_seconds",
    "train.report",
)
_SECTIONS = {"seed", "model", "data", "augment", "train"}  # which every format's config.json has


class Workdir:
    """For one in a bucket, the paths are those of a local copy. Among hosts, the leader answers for all."""

    def __init__(self, place: str | Path, training: bool = False) -> None:
        in_bucket, self._mirror = remote.is_remote(place), None
        self.path = (
            remote.local_place(place, "training" if training else "runs")
            if in_bucket
            else Path(place).expanduser()
        )
        self.name = str(place).rstrip("/") if in_bucket else str(self.path)
        self.config = self.path / "config.json"
        self.contents = self.path / "examples.npz"
        self.metrics = self.path / "metrics.jsonl"
        self.results = self.path / "results.json"
        self.report = self.path / "report.html"
        self.adapter = self.path / "adapter.safetensors"
        self.checkpoints = self.path / "checkpoints"
        if in_bucket:
            files = self.config, self.contents, self.metrics, self.adapter, self.report, self.results
            self._mirror = Mirror(self.name, self.path, [file.name for file in files])
            if not training:
                with filelock.FileLock(self.path.parent / ".lock"):
                    self._mirror.pull()

    def __str__(self) -> str:
        return self.name

    @property
    def address(self) -> str:
        """Which finds it again from any directory."""
        return self.name if self._mirror else str(self.path.resolve())

    def stored_config(self) -> dict[str, Any] | None:
        """The config of the run that is here, if any. Refuses a folder whose files are not a run's."""
        return hosts.from_leader(self._stored_config)

    def load_manifest(self) -> dict[str, np.ndarray]:
        """Return the arrays of examples.npz, which formats 1 to 3 lack."""

        def load_arrays() -> dict[str, np.ndarray]:
            if not self.contents.exists():
                return {}
            try:
                with np.load(self.contents) as arrays:
                    return dict(arrays)
            except (ValueError, EOFError, zipfile.BadZipFile):
                raise UserError(
                    f"{self.contents} is damaged. Remove it, if the data has not changed."
                ) from None

        return hosts.from_leader(load_arrays)

    def check(self, config: dict[str, Any]) -> int:
        """Refuse another config's run, judging by the sections that `config` has. It may have more epochs.

        Returns the stored run's epochs if those are fewer, and otherwise 0.
        """
        if (stored := self.stored_config()) is None:
            return 0
        old = {key: value for key, value in identifying(stored).items() if key.partition(".")[0] in config}
        new = flatten(json.loads(json.dumps(config)))
        shorter = old.pop("train.epochs") if old.get("train.epochs", 0) < new.get("train.epochs", 0) else 0
        if changed := [key for key in old if old[key] != new.get(key)]:
            shown = ["model.name"] if "model.name" in changed else changed
            differences = listing((f"{key}={old[key]}, not {new.get(key)}" for key in shown), 1)
            raise UserError(f"{self} holds another run ({differences}). Choose another --workdir.")
        return shorter

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """For all of a run. One in a bucket is locked from the start, since its copy is made to match."""
        with contextlib.ExitStack() as held:

            def take() -> None:
                if self._mirror:
                    held.enter_context(self._locked())
                    held.enter_context(self._mirror.leased())
                    self._mirror.pull()

            hosts.from_leader(take)
            yield

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Be the only run that trains here. The system frees the lock if the process dies."""
        with contextlib.ExitStack() as held:
            hosts.from_leader(lambda: None if self._mirror else held.enter_context(self._locked()))
            yield

    def publish(self) -> None:
        """Send what is new to the bucket, if the workdir is in one."""
        if self._mirror:
            self._mirror.push()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"Another process is training in {self}. Choose another --workdir.") from None
        with held:
            yield

    def _stored_config(self) -> dict[str, Any] | None:
        if self.path.is_file():
            raise UserError(f"The workdir {self} is a file. Give a folder.")
        with contextlib.suppress(FileNotFoundError, ValueError):
            stored = json.loads(self.config.read_bytes())
            if isinstance(stored, dict) and stored.keys() >= _SECTIONS:
                return stored
        files = self.config, self.contents, self.metrics, self.results, self.report, self.checkpoints
        if taken := [file.name for file in files if file.exists()]:
            raise UserError(
                f"{self} holds {listing(taken)}, but no cnn-jax config.json. Choose another --workdir."
            )
        return None


def identifying(stored: dict[str, Any]) -> dict[str, Any]:
    """The dotted keys of a config.json that change what is learned. Missing ones get their values then."""
    defaults = json.loads(json.dumps(dataclasses.asdict(Settings())))
    keys = flatten(defaults) | migrations.find_implied_values(stored)
    keys |= flatten({name: stored[name] for name in stored if name in defaults})
    return {key: value for key, value in keys.items() if key not in _FREE_KEYS}


def write_whole(path: Path, content: str | bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=2) + "\n")
