"""Finds what cnn-jax itself wrote inside a data directory: workdirs, predictions and figures."""

import contextlib
import json
import re
from pathlib import Path

from cnn_jax.data.readers.layouts import names
from cnn_jax.data.readers.layouts.tree import Directory, get_file_name
from cnn_jax.storage.output_log import LOG_NAME
from cnn_jax.storage.outputs import is_recorded_output

_CONFIG_SECTIONS = {"model", "data", "augment", "train"}
_PREDICTION_HEADERS = (b"path,label,probability", b"path,mask,pixels_")
_SOFTWARE_CHUNK = re.compile(rb"tEXtSoftware\0(Drawn by )?cnn-jax")
_HEADER_BYTES = 512
_MAX_CHECKED_TABLES = 100  # in one directory


def find_own_outputs(root: Directory, mask_directory: str) -> set[str]:
    """Return the outputs below `root`, except predicted masks that the user has made training targets."""
    outputs: set[str] = set()
    for directory in root.walk():
        if directory is not root and _is_workdir(directory):
            outputs.update(directory.list_files())
            continue
        paths = _list_outputs(directory)
        if paths and not _holds_pseudo_labels(directory.path.relative_to(root.path), mask_directory):
            outputs.update(paths)
    return outputs


def _is_workdir(directory: Directory) -> bool:
    if "config.json" not in map(get_file_name, directory.other_files):
        return False
    try:
        config = json.loads((directory.path / "config.json").read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(config, dict) and config.keys() >= _CONFIG_SECTIONS


def _holds_pseudo_labels(relative_path: Path, mask_directory: str) -> bool:
    if mask_directory and f"/{Path(mask_directory).as_posix()}/" in f"/{relative_path.as_posix()}/":
        return True
    is_held_out = {"validation", "test"} & set(map(names.find_split_name, relative_path.parts))
    return not is_held_out and any(map(names.is_masks_name, relative_path.parts))


def _list_outputs(directory: Directory) -> list[str]:
    outputs: list[str] = []
    if (directory.path / LOG_NAME).exists():
        outputs += filter(is_recorded_output, directory.images + directory.other_files)

    # Outputs of version 0.4.0 and copied outputs have no log entry. Opening every PNG file would be slow.
    tables = [path for path in directory.other_files if path.endswith(".csv")]
    outputs += filter(_has_prediction_header, tables[:_MAX_CHECKED_TABLES])
    png_files = [path for path in directory.images if path.endswith(".png")]
    has_page = any(path.endswith((".html", "attributions.npz")) for path in directory.other_files)
    if has_page or any(map(_has_software_mark, png_files[:1] + png_files[-1:])):
        outputs += filter(_has_software_mark, png_files)
    return outputs


def _has_prediction_header(path: str) -> bool:
    return _read_header(path).startswith(_PREDICTION_HEADERS)


def _has_software_mark(path: str) -> bool:
    return bool(_SOFTWARE_CHUNK.search(_read_header(path)))


def _read_header(path: str) -> bytes:
    with contextlib.suppress(OSError), Path(path).open("rb", buffering=0) as file:
        return file.read(_HEADER_BYTES)
    return b""
