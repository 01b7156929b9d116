"""Predictions as CSV and embeddings as .npz, written as their batches arrive."""

import csv
import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from cnn_jax.errors import UserError

if TYPE_CHECKING:
    from cnn_jax import Embeddings, Estimates, Predictions

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def resolve_predictions_path(output: str) -> Path:
    """Return the .csv file that --output names, or predictions.csv in the directory that it names."""
    path = Path(output).expanduser()
    if path.is_dir() or not (path.suffix or path.exists()):
        path /= "predictions.csv"
    if path.suffix.casefold() != ".csv":
        raise UserError(f"--output must be a .csv file or a folder, not {output}.")
    return path


def write_predictions(batches: Iterable["Predictions | Estimates"], file: TextIO, top_k: int) -> int:
    """Returns the number of rows."""
    table, count = csv.writer(file, lineterminator="\n"), 0
    for i, batch in enumerate(batches):
        header, rows = _numbers(batch) if hasattr(batch, "values") else _classes(batch, top_k)  # type: ignore[arg-type]
        if i == 0:
            table.writerow(["path", *header])
        table.writerows([path_as_text(path), *cells] for path, cells in zip(batch.paths, rows, strict=True))
        count += len(batch)
    return count


def path_as_text(path: str) -> str:
    """A spreadsheet would run these as formulas. The path stays a valid path."""
    return f"./{path}" if path.startswith(_FORMULA_STARTS) else path


def encode_features(batch: "Embeddings") -> bytes:
    """Return the features as `write_embeddings` stores them, uncompressed at the start of its file."""
    return batch.features.astype("<f4").tobytes()


def write_embeddings(batches: Iterable["Embeddings"], path: Path) -> int:
    """An array's header holds its length, so the rows wait on disk until that is known. Returns it."""
    import numpy as np

    count = width = longest = 0
    with (
        tempfile.TemporaryFile(dir=path.parent) as rows,
        tempfile.TemporaryFile("w+", dir=path.parent) as names,
    ):
        for batch in batches:
            rows.write(encode_features(batch))
            names.writelines(json.dumps(name) + "\n" for name in batch.paths)
            count, width = count + len(batch), batch.features.shape[1]
            longest = max([longest, *map(len, batch.paths)])
        rows.seek(0)
        names.seek(0)
        with zipfile.ZipFile(path, "w") as archive:
            for key, kind, shape in (
                ("features", "<f4", (count, width)),
                ("paths", f"<U{longest}", (count,)),
            ):
                # A ZipInfo has a fixed timestamp, so equal embeddings give identical files.
                with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(
                        member, {"descr": kind, "fortran_order": False, "shape": shape}
                    )
                    if key == "features":
                        shutil.copyfileobj(rows, member)
                    else:
                        member.writelines(np.array(json.loads(line), kind).tobytes() for line in names)
    return count


def _classes(batch: "Predictions", top_k: int) -> tuple[list[str], list[list[str]]]:
    ranks = ["", *(f"_{rank}" for rank in range(2, min(top_k, len(batch.classes)) + 1))]
    rows = [
        [cell for label, odds in top for cell in (_as_text(label), f"{odds:.6f}")] for top in batch.top(top_k)
    ]
    return [column + rank for rank in ranks for column in ("label", "probability")], rows


def _numbers(batch: "Estimates") -> tuple[list[str], list[list[str]]]:
    """The first columns are every model's: `label` has the first number, which has no probability."""
    names = [
        f"{name}_" if name in ("path", "label", "probability") else _as_text(name) for name in batch.names
    ]
    rows = [[f"{value:.10g}" for value in values] for values in batch.values]
    return ["label", "probability", *names], [[cells[0], "", *cells] for cells in rows]


def _as_text(label: str) -> str:
    formula = label.startswith(_FORMULA_STARTS) and not re.fullmatch(r"[-+][\d.]*", label)
    return f"'{label}" if formula else label
