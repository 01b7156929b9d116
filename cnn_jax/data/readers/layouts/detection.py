"""Recognizes the layout of a directory, and reads it."""

from pathlib import Path

from cnn_jax.console import log_info
from cnn_jax.data.readers import array_files, idx, tables, tfds
from cnn_jax.data.readers.layouts import mask_examples, mask_selection, segmentation, unsupported
from cnn_jax.data.readers.layouts.classification import ImageLabelReader
from cnn_jax.data.readers.layouts.duplicate_trees import find_duplicate_files
from cnn_jax.data.readers.layouts.own_outputs import find_own_outputs
from cnn_jax.data.readers.layouts.scan import Scan, skip_wrappers
from cnn_jax.data.readers.layouts.tree import Directory, scan_directory
from cnn_jax.data.source import Source
from cnn_jax.errors import UserError
from cnn_jax.settings import DataSettings


def read_directory(path: Path, settings: DataSettings) -> dict[str, Source]:
    """Return the splits below `path`, and report every file that is not part of them."""
    scan = Scan(scan_directory(path), settings)
    scan.set_aside(find_own_outputs(scan.root, settings.mask_directory), "outputs of cnn-jax")
    scan.set_aside(find_duplicate_files(scan.root), "copies")
    sources = _read_scan(scan)
    scan.inventory.report(sources)
    scan.inventory.report_empty_directories()
    return sources


def _read_scan(scan: Scan) -> dict[str, Source]:
    settings = scan.settings
    root = scan.root
    mask_examples.check_anomaly_detection(skip_wrappers(root))
    matches = segmentation.find_mask_matches(scan)
    mask_paths = {path for match in matches for path in match.mask_directory.list_images()}
    scan.set_aside(mask_paths, "masks")
    if matches and segmentation.are_masks_targets(scan, root, matches):
        return segmentation.read_masks(scan, matches)
    if settings.layout == "masks":
        raise UserError(
            f"data.layout=masks, but no masks were found in {root.path}. Set data.mask_directory."
        )

    if settings.image_directory:
        selected = mask_selection.find_directories(
            scan.root, Path(settings.image_directory), "image_directory"
        )
        other_images = set(scan.root.list_images()).difference(*map(Directory.list_images, selected))
        scan.set_aside(other_images, "images outside data.image_directory")
    sources = _read_without_masks(scan, has_masks=bool(matches))
    if (
        matches
        and any(source.task != "segmentation" for source in sources.values())
        and settings.task == "auto"
    ):
        log_info("The images also have masks. To train on those, set data.task=segmentation.")
    if sources:
        return sources
    if matches:
        raise UserError(f"{root.path} has images and masks, which are for segmentation, but no other labels.")
    unsupported.check_annotations(scan.root)
    unsupported.check_file_formats(scan.root.list_other_files())
    raise UserError(
        f"Found no labelled images in {root.path}. Put each class's images in its own directory, as in "
        f"{root.path / 'cat' / '1.jpg'} and {root.path / 'dog' / '1.jpg'}. Or give a table of paths and "
        "labels as --data, or put images/ beside masks/."
    )


def _read_without_masks(scan: Scan, has_masks: bool) -> dict[str, Source]:
    """Try the remaining layouts in order of precedence. Return no sources if none applies."""
    layout = scan.settings.layout
    reader = ImageLabelReader(scan)
    if layout == "file_names":
        return reader.read_file_names()
    if layout in ("class_directories", "subject_directories"):
        return reader.read_class_directories() if reader.class_directory_count else {}

    label_tables = reader.find_label_tables()
    if label_tables:
        return reader.read_tables(label_tables)
    if layout == "table":
        return _read_data_files(scan)
    has_outer_arrays = reader.root.path != scan.root.path and array_files.matches(scan.root.path)
    if reader.class_directory_count > 1 and not has_outer_arrays:
        return reader.read_class_directories()
    sources = {} if reader.class_directory_count else reader.read_file_names()
    sources = sources or ({} if has_masks else _read_data_files(scan))
    if not sources and reader.class_directory_count:
        return reader.read_class_directories()  # one class, on which a model can be evaluated
    return sources


def _read_data_files(scan: Scan) -> dict[str, Source]:
    """Read files that contain the examples themselves, in the root or below directories that only wrap it."""
    directory = scan.root
    while True:
        if tfds.matches(directory.path) or idx.matches(directory.path):
            scan.inventory.mark_used(directory.other_files)
            return (tfds if tfds.matches(directory.path) else idx).read(directory.path, scan.settings)
        table_paths = [
            path for path in directory.other_files if path.casefold().endswith(tables.RECOGNIZED_SUFFIXES)
        ]
        array_paths = [
            path for path in directory.other_files if path.casefold().endswith(array_files.SUFFIXES)
        ]
        if table_paths or array_paths:
            break
        children = [child for child in directory.subdirectories if child.list_files()]
        if len(children) != 1:
            return {}
        (directory,) = children

    has_only_workbooks = all(not path.casefold().endswith((".csv", ".tsv", ".tab")) for path in table_paths)
    if array_paths and has_only_workbooks:
        scan.inventory.mark_used(array_paths)
        return array_files.read(directory.path, scan.settings)
    scan.inventory.mark_used(table_paths)
    try:
        return tables.read(Path(table_paths[0]) if len(table_paths) == 1 else directory.path, scan.settings)
    except UserError:
        # A table of DICOM files, or a list of classes beside boxes, is not the cause.
        unsupported.check_annotations(scan.root)
        unsupported.check_file_formats(scan.root.list_other_files(), min_count=max(3, scan.root.image_count))
        raise
