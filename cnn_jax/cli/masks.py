"""Predicted masks as PNG files, with a table of their classes' pixel counts."""

import collections
import csv
import io
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
from PIL import Image, PngImagePlugin

from cnn_jax import Masks
from cnn_jax.api.output_origins import compute_readable_digests, resolve_path
from cnn_jax.cli.tables import path_as_text
from cnn_jax.errors import UserError
from cnn_jax.storage.origins import InputSet, InputSummary
from cnn_jax.storage.outputs import OutputWriter


def resolve_output_directory(output: str, inputs: Sequence[str]) -> Path:
    """Return the directory that --output names, which must be outside every directory of `inputs`."""
    path = Path(output).expanduser()
    if not output or path.is_file() or (path.suffix.casefold() in (".csv", ".png") and not path.is_dir()):
        raise UserError("This model predicts a mask for each image. Give a directory for them: --output=DIR.")
    for input_path in inputs:
        if path.resolve().is_relative_to(resolve_path(input_path)):
            raise UserError(
                f"The masks would be taken for images of {input_path}. Choose an --output outside it."
            )
    return path


def assign_mask_paths(image_names: Iterable[str], inputs: Sequence[str], directory: Path) -> dict[str, Path]:
    """Map each image to a PNG path in `directory` that mirrors its path below its input directory.

    Where a.jpg and a.tif would collide, the second keeps its extension: a.png and a.tif.png.
    """
    input_paths = (Path(input_path).expanduser() for input_path in inputs)
    directory_indices = {
        path: index for index, path in enumerate(dict.fromkeys(input_paths)) if path.is_dir()
    }
    mask_paths: dict[str, Path] = {}
    used_names: set[str] = set()
    collision_counts = collections.Counter[Path]()
    for image_name in dict.fromkeys(image_names):
        relative_path = _get_relative_path(Path(image_name), directory_indices)
        is_array_row = "#" in relative_path.suffix
        stem = str(relative_path) if is_array_row else os.path.splitext(relative_path)[0]  # noqa: PTH122
        mask_name = f"{stem}.png"
        while mask_name.casefold() in used_names:
            collision_counts[relative_path] += 1
            count = collision_counts[relative_path]
            mask_name = f"{relative_path}-{count}.png" if count > 1 else f"{relative_path}.png"
        used_names.add(mask_name.casefold())
        mask_paths[image_name] = directory / mask_name
    return mask_paths


def check_masks_replaceable(
    mask_paths: Mapping[str, Path], writer: OutputWriter, predict: Callable[[list[str]], Iterable[Masks]]
) -> None:
    """Raise before any mask is written if one of them would be refused.

    A protected file is accepted if the new mask is identical, so the images of protected files are predicted
    here. The first difference ends the check.
    """
    protected_names = [name for name, path in mask_paths.items() if writer.find_conflict(path)]
    files = list(dict.fromkeys(map(_get_source_file, protected_names)))
    for batch in predict(files) if files else ():
        for name, mask in zip(batch.paths, batch.masks, strict=True):
            writer.check_content(mask_paths[name], _encode_png(mask))


def write_masks(
    batches: Iterable[Masks], mask_paths: Mapping[str, Path], writer: OutputWriter, table_file: TextIO
) -> int:
    """Write each mask, and a CSV row for it to `table_file`. Return the mask count."""
    table = csv.writer(table_file, lineterminator="\n")
    summaries: dict[str, InputSummary] = {}  # of the latest source file, which may hold many images
    mask_count = 0
    for batch in batches:
        for name, mask, pixel_counts in zip(batch.paths, batch.masks, batch.pixels, strict=True):
            if not mask_count:
                table.writerow(["path", "mask", *(f"pixels_{label}" for label in batch.classes)])
            file = _get_source_file(name)
            if file not in summaries:
                source = InputSet.create([resolve_path(file)], compute_readable_digests([file]))
                summaries = {file: source.summarize()}
            writer.write_files({mask_paths[name]: _encode_png(mask)}, summaries[file])
            table.writerow([path_as_text(name), path_as_text(str(mask_paths[name])), *pixel_counts.tolist()])
            mask_count += 1
    return mask_count


def _get_relative_path(image: Path, directory_indices: Mapping[Path, int]) -> Path:
    """Return `image` relative to the first input directory that contains it, or else to its parent."""
    directories = [parent for parent in image.parents if parent in directory_indices]
    return image.relative_to(min(directories, key=directory_indices.__getitem__, default=image.parent))


def _get_source_file(image_name: str) -> str:
    """Return FILE for the row FILE#3 of an array file, and any other name unchanged."""
    return image_name if Path(image_name).exists() else image_name.rpartition("#")[0] or image_name


def _encode_png(mask: np.ndarray) -> bytes:
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", "cnn-jax")
    file = io.BytesIO()
    Image.fromarray(mask).save(file, "PNG", pnginfo=metadata, compress_level=3)
    return file.getvalue()
