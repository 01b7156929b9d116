"""Orbax checkpoints. Each holds a whole `Bundle`, and beside it what training needs to go on.

docs/training.md describes the format. A change to it raises FORMAT_VERSION and keeps older ones readable.
"""

import contextlib
import dataclasses
import errno
import json
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from cnn_jax import hosts
from cnn_jax.console import log_info
from cnn_jax.errors import UserError
from cnn_jax.files import DISK_FULL_ERRNOS
from cnn_jax.specs import Architecture, DataSpec, frozen
from cnn_jax.storage.orbax_writer import write_checkpoint

FORMAT_VERSION = 5
ABOUT = "_CHECKPOINT_METADATA"  # the file in which Orbax keeps our description
_DRAFT, _DISCARDED = ".orbax-checkpoint-tmp", ".discarded"
_LATEST_KEPT = 2


@dataclass(frozen=True)
class Bundle:
    """A trained network: architecture, variables, preprocessing and class names, always together."""

    architecture: Architecture
    spec: DataSpec
    variables: dict[str, Any]


@dataclass(frozen=True)
class Stored:
    """A bundle wherever it is kept, whose arrays are read only when they are asked for."""

    name: str  # which finds it again from any directory
    architecture: Architecture
    spec: DataSpec
    variables: Callable[[], dict[str, Any]]
    run: dict[str, Any] = field(default_factory=dict)  # of the training that made it, if that is known
    # Loads the arrays of the manifest of its training examples. Published weights have none.
    load_manifest: Callable[[], dict[str, np.ndarray]] = dict


def description(bundle: Bundle) -> dict[str, Any]:
    """All of a bundle but its arrays, as JSON."""
    return {
        "format_version": FORMAT_VERSION,
        "architecture": dataclasses.asdict(bundle.architecture),
        "spec": dataclasses.asdict(bundle.spec),
    }


def read_description(about: dict[str, Any], place: Path) -> tuple[Architecture, DataSpec]:
    """What later formats added has defaults, which mean what earlier ones did."""
    if (version := about["format_version"]) > FORMAT_VERSION:
        raise UserError(
            f"{place} is in checkpoint format {version}, and this cnn-jax reads up to {FORMAT_VERSION}. "
            "Upgrade cnn-jax."
        )
    return Architecture(**frozen(about["architecture"])), DataSpec.from_json(about["spec"])


def steps_in(directory: Path) -> list[int]:
    """Of the finished checkpoints. One that is being written or removed has a longer name."""
    return sorted(int(path.name) for path in directory.glob("*") if path.name.isdecimal())


class Checkpoints:
    """A run's checkpoints, of which the last two and the best on validation are kept.

    Among several hosts, only the leader touches the folder, and it tells the others what it reads.
    """

    def __init__(self, directory: Path, after_save: Callable[[], None] = lambda: None) -> None:
        self._directory, self._after_save = directory.resolve(), after_save  # Orbax refuses relative paths
        self._writer, self._writing = ThreadPoolExecutor(1), list[Future[None]]()

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._writer.shutdown()
        if kind is None:
            self.wait()

    def wait(self, block: bool = True) -> None:
        """For the checkpoint that is being written. Raises what went wrong with it, on every host."""

        def finish() -> None:
            if self._writing and (block or self._writing[0].done()):
                self._writing.pop().result()

        hosts.from_leader(finish)

    @property
    def latest_step(self) -> int | None:
        return self._ask(lambda: max(steps_in(self._directory), default=None))

    @property
    def best_step(self) -> int | None:
        """The step with the best validation score, or the latest if none was scored."""
        return self._ask(self._best)

    def save(
        self, step: int, bundle: Bundle, optimizer: Any, run: dict[str, Any], score: tuple[float, ...] | None
    ) -> None:
        """Start writing in the background. `run` is JSON that `describe` gives back."""
        self.wait()
        if not hosts.leads():
            return
        # Copies on the host belong to no device, so the checkpoint loads on any number of them.
        trees = jax.tree.map(np.array, {"variables": bundle.variables})
        if optimizer is not None:
            trees["optimizer"] = jax.tree.map(np.array, optimizer)
        about = description(bundle) | {"run": run, "score": score and list(score)}
        self._writing.append(self._writer.submit(self._write, step, trees, about))

    def describe(self, step: int) -> tuple[Architecture, DataSpec, dict[str, Any]]:
        """A checkpoint's architecture, spec and `run`, without its arrays."""
        about = self._ask(lambda: self._about(step))
        with self._reading(step):
            return *read_description(about, self._directory), about["run"]

    def bundle(self, step: int) -> Bundle:
        architecture, spec, _ = self.describe(step)
        return Bundle(architecture, spec, self._ask(lambda: self._load(step, "variables", None)))

    def optimizer(self, step: int, shapes: Any) -> Any:
        """The optimiser's state, in the structure of `shapes`."""
        empty = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), shapes)
        leaves = self._ask(lambda: jax.tree.leaves(self._load(step, "optimizer", empty)))
        return jax.tree.unflatten(jax.tree.structure(empty), leaves)

    @property
    def latest_described(self) -> int | None:
        """The latest step whose description can be read, or else the latest."""

        def find() -> int | None:
            steps = steps_in(self._directory)
            return max(
                (step for step in steps if not self._fault(step, arrays=False)),
                default=max(steps, default=None),
            )

        return self._ask(find)

    def recover(self) -> None:
        """Clear what a kill left, and set damaged checkpoints aside if a sound one remains."""

        def act() -> None:
            for draft in self._directory.glob("*.*"):
                if draft.name.endswith((_DISCARDED, _DRAFT)):
                    shutil.rmtree(draft)
            faults = {step: self._fault(step, arrays=True) for step in steps_in(self._directory)}
            if faults and all(faults.values()):
                raise faults[max(faults)]  # type: ignore[misc]
            for step in filter(faults.get, faults):
                place = self._directory / f"{step}.damaged-{time.time_ns()}"
                (self._directory / str(step)).rename(place)
                log_info(f"The checkpoint of step {step} is damaged. It is set aside as {place}.")

        self._ask(act)

    def _ask(self, question: Callable[[], Any]) -> Any:
        def answer() -> Any:
            self.wait()
            return question()

        return hosts.from_leader(answer)

    def _write(self, step: int, trees: dict[str, Any], about: dict[str, Any]) -> None:
        about |= {"checksums": {part: _checksum(tree) for part, tree in trees.items()}}
        earlier, path = max(steps_in(self._directory), default=None), self._directory / str(step)
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            _check_room(self._directory, trees)
            _save(path, trees, about)
            for file in [*path.rglob("*"), path, self._directory]:  # before an older checkpoint is given up
                _flush(file)
        except Exception as error:  # Orbax and TensorStore raise many kinds
            for draft in self._directory.glob(f"{step}{_DRAFT}"):
                shutil.rmtree(draft, ignore_errors=True)
            raise _not_saved(path, earlier, error) from error

        steps = steps_in(self._directory)
        for old in set(steps) - {*steps[-_LATEST_KEPT:], self._best()}:
            shutil.rmtree((self._directory / str(old)).rename(self._directory / f"{old}{_DISCARDED}"))
        self._after_save()

    def _best(self) -> int | None:
        steps = steps_in(self._directory)
        scored = [(score, step) for step in steps if (score := self._about(step)["score"])]
        return max(scored)[1] if scored else max(steps, default=None)

    def _about(self, step: int) -> dict[str, Any]:
        with self._reading(step):
            about = json.loads((self._directory / str(step) / ABOUT).read_bytes())["custom_metadata"]
            # Up to format 3, the score has a file of its own.
            file = self._directory / str(step) / "metrics" / "metrics"
            return {"score": json.loads(file.read_bytes())["score"] if file.exists() else None, **about}

    def _load(self, step: int, part: str, structure: Any) -> Any:
        expected = self._about(step).get("checksums", {}).get(part)
        with self._reading(step), _on_this_host():
            tree = ocp.load_checkpointables(self._directory / str(step), {part: structure})[part]
            if expected not in (None, _checksum(tree)):
                raise ValueError("its arrays have changed")
        return tree

    def _fault(self, step: int, arrays: bool) -> UserError | None:
        try:
            about = self._about(step)
            # A later format is not damage, and `describe` refuses it.
            if arrays and about["format_version"] <= FORMAT_VERSION:
                self._load(step, "variables", None)
                if step:  # a new head's checkpoint has no optimiser yet
                    self._load(step, "optimizer", None)
        except UserError as error:
            return error
        return None

    @contextlib.contextmanager
    def _reading(self, step: int) -> Iterator[None]:
        try:
            yield
        except (UserError, MemoryError):
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds for a damaged file
            raise UserError(
                f"The checkpoint {self._directory / str(step)} is damaged or is not from cnn-jax "
                f"({type(error).__name__}). Restore it from a copy, or move it away to use an earlier one."
            ) from error


def _check_room(directory: Path, trees: dict[str, Any]) -> None:
    """Raise before writing, so that a checkpoint that cannot fit does not fill the disk."""
    disk = shutil.disk_usage(directory)
    if disk.total and disk.free < sum(leaf.nbytes for leaf in jax.tree.leaves(trees)):  # some mounts give 0
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _save(path: Path, trees: dict[str, Any], about: dict[str, Any]) -> None:
    write_checkpoint(path, trees, about, _on_this_host().multiprocessing_options.v0())


def _on_this_host() -> ocp.Context:
    """Otherwise Orbax waits for the other hosts of a cluster."""
    context = ocp.Context()
    if jax.process_count() > 1:
        context.multiprocessing.primary_host = jax.process_index()
        context.multiprocessing.active_processes = {jax.process_index()}
    return context


def _checksum(tree: Any) -> int:
    """Whatever the order of the leaves, which Orbax may give back in other containers."""
    return sum(zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(tree))


def _flush(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError:
            if path.is_file():  # not every mount can flush a folder
                raise
        finally:
            os.close(descriptor)


def _not_saved(path: Path, earlier: int | None, error: Exception) -> UserError:
    text = " ".join(str(error).split())
    known = [os.strerror(code) for code in DISK_FULL_ERRNOS if os.strerror(code) in text]
    kept = "" if earlier is None else f" The checkpoint of step {earlier} is kept."
    advice = "Free disk space, and run" if known else "Run"
    cause = known[0] if known else text[:300]
    return UserError(
        f"Could not write the checkpoint {path}: {cause}.{kept} {advice} the same command again."
    )
