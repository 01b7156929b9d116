"""Figures and arrays as files: a page that holds the figures, or a folder that also has each on its own."""

import base64
import dataclasses
import io
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cnn_jax.errors import UserError, unknown
from cnn_jax.files import GENERATOR
from cnn_jax.interpret import Examples
from cnn_jax.report import pages
from cnn_jax.report.scores import Table
from cnn_jax.storage.origins import Origin
from cnn_jax.storage.outputs import OutputWriter

if TYPE_CHECKING:
    from cnn_jax.plots import Figure

FORMATS = ("png", "pdf", "svg")
Output = str | Path


@dataclass
class Section:
    found: dict[str, Any] = field(default_factory=dict)  # what `cnn_jax.interpret` returned
    figures: dict[str, "Figure"] = field(default_factory=dict)  # by the stems of their files
    table: Table | None = None
    notes: list[str] = field(default_factory=list)


def check_page_replaceable(output: Output, format: str, origin: Origin) -> None:
    """Raise, before the analysis runs, if `write_page` would refuse the page."""
    page_path = resolve_page_path(output, origin.command, format)
    OutputWriter(origin).check_replaceable(page_path, GENERATOR.encode())


def resolve_page_path(output: Output, name: str, format: str) -> Path:
    """Return the .html file that `output` names, or NAME.html in the directory that it names."""
    path = Path(output).expanduser()
    if path.suffix.casefold() in (".html", ".htm") and not path.is_dir():
        return path
    return resolve_output_directory(output, format, "an .html file or a folder") / f"{name}.html"


def resolve_output_directory(output: Output, format: str, expected: str = "a folder") -> Path:
    """Return `output` as a path, after checking that it can be a directory and that `format` is known."""
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    path = Path(output).expanduser()
    has_file_extension = path.suffix[1:].casefold() in (*FORMATS, "jpg", "npz", "html", "csv", "json")
    if path.is_file() or (has_file_extension and not path.is_dir()):
        raise UserError(f"The output must be {expected}, not {output}.")
    return path


def write_page(
    output: Output, format: str, origin: Origin, sections: Mapping[str, Section], **values: Any
) -> Path:
    """Render the template of `origin.command` with `values`, write it and return the page's path."""
    page_path = resolve_page_path(output, origin.command, format)
    figures = {stem: figure for section in sections.values() for stem, figure in section.figures.items()}
    data_uris = {
        stem: "data:image/svg+xml;base64," + base64.b64encode(figure.rendered("svg")).decode()
        for stem, figure in figures.items()
    }
    page = pages.render(
        f"{origin.command}.html", sections=sections, addresses=data_uris, generator=GENERATOR, **values
    )
    contents = {page_path: page}
    if page_path != Path(output).expanduser():
        for stem, figure in figures.items():
            contents[page_path.with_name(f"{stem}.{format}")] = figure.rendered(format)
        results = {key: value for section in sections.values() for key, value in section.found.items()}
        contents[page_path.with_suffix(".npz")] = encode_npz(dict(_arrays(results)))
    OutputWriter(origin).write_files(contents)
    return page_path


def encode_npz(arrays: Mapping[str, Any]) -> bytes:
    """Return a compressed .npz file, which is identical for equal `arrays`."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member_info = zipfile.ZipInfo(f"{name}.npy")  # with a fixed timestamp
            member_info.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(member_info, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        archive.comment = GENERATOR.encode()
    return file.getvalue()


def _arrays(found: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, np.ndarray]]:
    """Named by their way through dicts and fields, as in robustness/shift/score."""
    if isinstance(found, Examples):
        found = [found.name(place) for place in range(len(found))]
    elif dataclasses.is_dataclass(found):
        found = {key: value for key, value in vars(found).items() if key != "spec"}
    if isinstance(found, Mapping):
        for key, value in found.items():
            yield from _arrays(value, (*path, *(key if isinstance(key, tuple) else [key])))
    elif found is not None:
        yield "/".join(path), np.asarray(found)
