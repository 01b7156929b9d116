"""The commands predict and embed, which write their results a batch at a time."""

import functools
import io
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cnn_jax import Model
from cnn_jax.api import output_origins
from cnn_jax.cli import masks, tables
from cnn_jax.console import log_info
from cnn_jax.data.inputs import Inputs
from cnn_jax.errors import UserError
from cnn_jax.storage.outputs import OutputWriter

_EXCERPT_BYTES = 1024


def run_predict(model: Model, inputs: Sequence[str], output: str, top_k: int, batch_size: int | None) -> None:
    """Write a table of predictions to `output`, or to stdout if `output` is empty."""
    unreadable_names: list[str] = []
    batches = model.predict_batches(inputs, batch_size=batch_size, skip_unreadable=True)
    batches = _report_unreadable(batches, unreadable_names)
    if not output:
        tables.write_predictions(batches, sys.stdout, top_k)
        _raise_for_unreadable(unreadable_names)
        return

    path = tables.resolve_predictions_path(output)
    writer = OutputWriter(output_origins.identify_files("predict", model, inputs))
    writer.check_replaceable(path)
    first_batch = next(batches)
    first_rows = io.StringIO()
    tables.write_predictions([first_batch], first_rows, top_k)
    writer.check_replaceable(path, first_rows.getvalue().encode(errors="surrogateescape")[:_EXCERPT_BYTES])
    with writer.stream_file(path) as temporary_path:
        with temporary_path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            row_count = tables.write_predictions(itertools.chain([first_batch], batches), file, top_k)
        writer.exclude_inputs(output_origins.compute_readable_digests(unreadable_names))
    log_info(f"Wrote {row_count:,} predictions to {path}")
    _raise_for_unreadable(unreadable_names)


def run_predict_masks(model: Model, inputs: Sequence[str], output: str, batch_size: int | None) -> None:
    """Write a mask for each image to the directory `output`, and a table of them to stdout."""
    directory = masks.resolve_output_directory(output, inputs)
    image_names = (name for name, _ in Inputs(inputs, model.spec.input).examples())
    mask_paths = masks.assign_mask_paths(image_names, inputs, directory)
    writer = OutputWriter(output_origins.identify_files("predict", model, inputs))
    predict = functools.partial(model.predict_batches, batch_size=batch_size, skip_unreadable=True)
    masks.check_masks_replaceable(mask_paths, writer, predict)

    unreadable_names: list[str] = []
    batches = _report_unreadable(predict(inputs), unreadable_names)
    mask_count = masks.write_masks(batches, mask_paths, writer, sys.stdout)
    log_info(f"Wrote {mask_count:,} masks to {directory}")
    _raise_for_unreadable(unreadable_names)


def run_embed(model: Model, inputs: Sequence[str], path: Path, **options: Any) -> None:
    """Write embeddings to the .npz file `path`. `options` are those of `Model.embed_batches`."""
    writer = OutputWriter(output_origins.identify_files("embed", model, inputs))
    writer.check_replaceable(path)
    unreadable_names: list[str] = []
    batches = model.embed_batches(inputs, skip_unreadable=True, **options)
    batches = _report_unreadable(batches, unreadable_names)
    first_batch = next(batches)
    writer.check_replaceable(path, tables.encode_features(first_batch)[:_EXCERPT_BYTES])
    with writer.stream_file(path) as temporary_path:
        row_count = tables.write_embeddings(itertools.chain([first_batch], batches), temporary_path)
        writer.exclude_inputs(output_origins.compute_readable_digests(unreadable_names))
    log_info(f"Wrote {row_count:,} embeddings to {path}")
    _raise_for_unreadable(unreadable_names)


def _report_unreadable(batches: Iterable[Any], unreadable_names: list[str]) -> Iterator[Any]:
    """Yield the batches that have rows. Print each unreadable input, and append it to `unreadable_names`."""
    row_count = 0
    for batch in batches:
        for name, reason in batch.unreadable.items():
            log_info(f"Cannot use {name} ({reason})")
            unreadable_names.append(name)
        row_count += len(batch)
        if len(batch):
            yield batch
    if not row_count:
        raise UserError("None of the files can be used. They are named above.")


def _raise_for_unreadable(unreadable_names: Sequence[str]) -> None:
    if unreadable_names:
        raise UserError(f"Left out {len(unreadable_names):,} of the files, named above.")
