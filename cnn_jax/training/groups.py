"""Several runs side by side, with those that differ only in their seed as one group."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from cnn_jax import tasks
from cnn_jax.checkpoints import Checkpoints
from cnn_jax.data.manifest import Manifest
from cnn_jax.data.source import natural_order
from cnn_jax.data.splits import ROLES
from cnn_jax.errors import UserError, missing
from cnn_jax.training import history
from cnn_jax.training.workdir import Workdir, identifying

_MOST_KEYS = 3  # in a group's name
_FORMATS = {"accuracy": "{:.2%}", "parameters": "{:,.0f}", "seconds": "{:,.1f}"}


@dataclass(frozen=True)
class Curve:
    epochs: np.ndarray
    mean: np.ndarray
    spread: np.ndarray  # the standard deviation over the runs, and 0 for one run


@dataclass(frozen=True)
class Group:
    name: str
    runs: list[str]
    seeds: list[int]
    settings: dict[str, Any]  # those keys of the config in which the groups differ
    # For each column of the table: "mean", "std" and "values", over the finished runs. One run has no std.
    results: dict[str, dict[str, Any]]
    curves: dict[tuple[str, str], Curve] = field(repr=False)  # by split and metric


@dataclass(frozen=True, repr=False)
class Groups:
    """Printed, it is a table of means and standard deviations."""

    groups: list[Group]
    notes: list[str]  # on what makes rows hard to compare

    def table(self) -> tuple[list[str], list[list[str]]]:
        columns = list(dict.fromkeys(key for group in self.groups for key in group.results))
        columns.sort(key=lambda key: key in ("parameters", "seconds"))
        header = [" ".join(tasks.METRIC_NAMES.get(word, word) for word in key.split("/")) for key in columns]
        rows = [
            [group.name, str(len(group.runs)), *(_cell(key, group.results.get(key)) for key in columns)]
            for group in self.groups
        ]
        return ["", "runs", *header], rows

    def as_json(self) -> dict[str, Any]:
        groups = [
            {key: value for key, value in vars(group).items() if key != "curves"} for group in self.groups
        ]
        return {"groups": groups, "notes": self.notes}

    def __repr__(self) -> str:
        header, rows = self.table()
        table = tabulate(
            rows, header, disable_numparse=True, colalign=("left", *["right"] * (len(header) - 1))
        )
        return "\n".join([table, *([""] if self.notes else []), *self.notes])


@dataclass(frozen=True)
class _Run:
    folder: Workdir
    seed: int
    settings: dict[str, Any]
    results: dict[str, Any] | None
    examples: dict[str, Any]  # what config.json says that the data held
    data_hash: str  # of the examples and labels of all splits
    test_hash: str  # of the test examples. Empty for checkpoint formats 1 to 3


def read(workdirs: Iterable[str | Path]) -> Groups:
    """In the order given. A folder that holds workdirs stands for them all."""
    folders = {folder.path.resolve(): folder for place in workdirs for folder in _workdirs(place)}
    if not folders:
        raise UserError("No workdirs given.")
    alike: dict[str, list[_Run]] = {}
    for run in map(_read, folders.values()):
        notes = [run.examples.get(key) for key in ("splits", "extended_from", "code")]
        key = json.dumps([run.settings, notes, run.data_hash], sort_keys=True)
        alike.setdefault(key, []).append(run)

    firsts = [runs[0] for runs in alike.values()]
    keys = dict.fromkeys(key for run in firsts for key in run.settings)
    # An option that only one family of models has says nothing that the model's name does not.
    differing = [
        key for key in keys if len({repr(run.settings[key]) for run in firsts if key in run.settings}) > 1
    ]
    told = [
        key
        for key in differing
        if not key.startswith("model.") or key == "model.name" or _within_a_model(firsts, key)
    ]
    names = [
        ", ".join(_setting(key, run.settings[key]) for key in told if key in run.settings) for run in firsts
    ]
    if len(told) > _MOST_KEYS or len(set(names)) < len(names) or not all(names):
        names = [
            str(runs[0].folder) + (f" and {len(runs) - 1} more" if runs[1:] else "")
            for runs in alike.values()
        ]
    groups = [_group(name, runs, differing) for name, runs in zip(names, alike.values(), strict=True)]
    return Groups(groups, _notes(groups, list(alike.values())))


def _workdirs(place: str | Path) -> list[Workdir]:
    if not (folder := Workdir(place)).path.exists():
        raise missing("workdir", folder.name)
    if folder.path.is_file() or folder.checkpoints.is_dir() or folder.config.exists():
        return [folder]
    inside = natural_order(str(config.parent) for config in folder.path.glob("*/config.json"))
    if not (found := [Workdir(path) for path in inside if Workdir(path).checkpoints.is_dir()]):
        raise UserError(
            f"{place} is not a workdir, and holds none. Give the --workdir of a `cnn-jax train` run."
        )
    return found


def _read(folder: Workdir) -> _Run:
    try:
        config = folder.stored_config()
    except UserError:
        config = None
    if config is None:
        raise UserError(f"{folder} is not a workdir. Give the --workdir of a `cnn-jax train` run.")
    try:
        results = json.loads(folder.results.read_bytes()) if folder.results.exists() else None
    except ValueError:
        raise UserError(
            f"{folder.results} is damaged. Remove it, and run that train command again."
        ) from None
    settings = identifying(config) | {"data.source": config["data"]["source"]}
    manifest = Manifest.from_arrays(folder.load_manifest())
    data_hash = manifest.hash_contents(ROLES) + _load_label_fingerprint(folder)
    test_hash = manifest.hash_contents(("test",)) if manifest.splits else ""
    return _Run(
        folder, settings.pop("seed"), settings, results, config.get("found", {}), data_hash, test_hash
    )


def _load_label_fingerprint(workdir: Workdir) -> str:
    with Checkpoints(workdir.checkpoints) as checkpoints, contextlib.suppress(UserError):
        step = checkpoints.latest_described
        return "" if step is None else checkpoints.describe(step)[2]["fingerprint"]
    return ""


def _within_a_model(runs: Sequence[_Run], key: str) -> bool:
    pairs = {(run.settings["model.name"], repr(run.settings.get(key))) for run in runs}
    return len(pairs) > len({name for name, _ in pairs})


def _setting(key: str, value: Any) -> str:
    if key in ("model.name", "data.source"):
        return Path(value).name or value
    return f"{key.rpartition('.')[2]}={','.join(map(str, value)) if isinstance(value, list) else value}"


def _group(name: str, runs: list[_Run], differing: list[str]) -> Group:
    metric = tasks.METRICS[runs[0].examples.get("task", "classification")]
    values: dict[str, list[float]] = {}
    for results in filter(None, (run.results for run in runs)):
        for split, key in (("validation", metric), ("test", metric), ("test", "loss")):
            if (value := results.get(split, {}).get(key)) is not None:
                values.setdefault(f"{split}/{key}", []).append(value)
        for key in ("parameters", "seconds"):
            values.setdefault(key, []).append(results[key])
    summary = {
        key: {
            "mean": float(np.mean(each)),
            "std": float(np.std(each, ddof=1)) if each[1:] else None,
            "values": each,
        }
        for key, each in values.items()
    }
    rows = [history.read(run.folder) for run in runs]
    curves = {
        key: _curve(rows, *key) for key in (("train", "loss"), ("validation", "loss"), ("validation", metric))
    }
    return Group(
        name,
        [str(run.folder) for run in runs],
        [run.seed for run in runs],
        {key: runs[0].settings[key] for key in differing if key in runs[0].settings},
        summary,
        {key: curve for key, curve in curves.items() if curve},
    )


def _curve(histories: list[list[dict[str, Any]]], split: str, key: str) -> Curve | None:
    """At each epoch, over the runs that have reached it."""
    lines = [
        [(row["epoch"], row[key]) for row in rows if row["split"] == split and key in row]
        for rows in histories
    ]
    if not (points := [np.array(line, float) for line in lines if line]):
        return None
    epochs = max(points, key=lambda line: line[-1, 0])[:, 0]
    values = np.ma.masked_invalid(
        [np.interp(epochs, line[:, 0], line[:, 1], right=np.nan) for line in points]
    )
    return Curve(epochs, values.mean(0).filled(np.nan), np.ma.filled(values.std(0, ddof=1), 0))


def _notes(groups: list[Group], members: list[list[_Run]]) -> list[str]:
    notes = [
        f"{run.folder} has not finished, and counts only in the curves."
        for runs in members
        for run in runs
        if run.results is None
    ]
    notes += [
        f"{group.name} has a seed more than once, so its spread is too small."
        for group in groups
        if len(set(group.seeds)) < len(group.seeds)
    ]
    for (first, first_runs), (second, second_runs) in itertools.combinations(
        zip(groups, members, strict=True), 2
    ):
        if first_runs[0].settings == second_runs[0].settings:
            cause = _describe_difference(first_runs[0], second_runs[0])
            notes.append(
                f"{first.name} and {second.name} have the same config but {cause}, so they are not pooled."
            )
    splitting = (
        "source",
        "test_split",
        "test_fraction",
        "split_seed",
        "split_column",
        "group_column",
        "target_columns",
    )
    tested = {
        (*(run.settings[f"data.{key}"] for key in splitting), run.results["test"]["count"])
        for runs in members
        for run in runs
        if run.results
    }
    test_hashes = {run.test_hash for runs in members for run in runs if run.results}
    has_several_test_splits = len(tested if "" in test_hashes else test_hashes) > 1
    return notes + ["The runs were not all tested on the same examples."] * has_several_test_splits


def _describe_difference(first: _Run, second: _Run) -> str:
    if first.data_hash != second.data_hash:
        return "different data"
    first_code, second_code = (run.examples.get("code", {}) for run in (first, second))
    if first_code.get("environment") != second_code.get("environment"):
        return "different library versions or backends"
    return "different model code" if first_code != second_code else "different schedules"


def _cell(key: str, summary: dict[str, Any] | None) -> str:
    if summary is None:
        return "-"
    text = _FORMATS.get(key.rpartition("/")[2], "{:.4f}").format
    return text(summary["mean"]) + (
        f" ± {text(summary['std'])}" if summary["std"] is not None and key != "parameters" else ""
    )
