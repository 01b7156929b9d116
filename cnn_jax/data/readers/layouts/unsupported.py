"""Rejects file formats and tasks that cannot be read yet, by their names."""

import collections
import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

from cnn_jax.data.readers.layouts.sampling import sample_evenly
from cnn_jax.data.readers.layouts.tree import Directory, get_file_name, get_stem
from cnn_jax.errors import UserError

_CONVERT = "Convert the files to PNG or TIFF."
_STACK = "Stack the arrays and their labels in one .npz or HDF5 file."

# The suffixes of each format, and the remedy. A file of these formats stands in for an image.
_IMAGE_FORMATS = {
    "DICOM": ("dcm dicom ima", _CONVERT),
    "NIfTI": ("nii nii.gz", "Save the slices as PNG or TIFF, in one directory for each subject."),
    "NRRD": ("nrrd nhdr", _CONVERT),
    "MetaImage": ("mha mhd", _CONVERT),
    "MRC": ("mrc mrcs", _CONVERT),
    "FITS": ("fits fit fts fits.gz fz", _CONVERT),
    "Zeiss CZI": ("czi lsm", _CONVERT),
    "Nikon ND2": ("nd2", _CONVERT),
    "Leica LIF": ("lif", _CONVERT),
    "Olympus OIB": ("oib oif oir vsi", _CONVERT),
    "Whole-slide image": ("svs ndpi mrxs scn bif isyntax", "Cut the slides into PNG or JPEG tiles."),
    "Video": ("mp4 avi mov mkv webm mpg mpeg wmv m4v", "Save the frames in one directory for each video."),
    "HEIC": ("heic heif", "Convert the files to JPEG or PNG."),
    "Camera raw": ("cr2 cr3 nef arw dng orf raf rw2", _CONVERT),
    "JPEG 2000": ("jp2 j2k", _CONVERT),
    "JPEG XL": ("jxl", _CONVERT),
    "OpenEXR": ("exr", _CONVERT),
}
_OTHER_FORMATS = {
    "Archive": ("zip tar tar.gz tgz tar.bz2 tar.xz 7z rar", "Unpack it first."),
    "Parquet": ("parquet", "Save the images as files, and the labels as CSV."),
    "Arrow": ("arrow feather", "Save the images as files, and the labels as CSV."),
    "TFRecord": ("tfrecord tfrecords tfrec", "Only those of a prepared TFDS data set are read."),
    "JSON Lines": ("jsonl", "Save the labels as CSV."),
    "MATLAB": ("mat", _STACK),
    "Pickle": ("pkl pickle pt pth", _STACK),
    "Per-example array": ("npy npz h5 hdf5", _STACK),
    "Audio": ("wav flac mp3 ogg", _STACK),
    "PDF": ("pdf", _CONVERT),
    "SVG": ("svg", _CONVERT),
}
_FORMATS = _IMAGE_FORMATS | _OTHER_FORMATS
_FORMAT_BY_SUFFIX = {suffix: name for name, (suffixes, _) in _FORMATS.items() for suffix in suffixes.split()}

_ANNOTATION_SIGNATURES = {
    "Object detection (Pascal VOC boxes)": (".xml", rb"<bndbox>"),
    "Object detection (YOLO labels)": (".txt", rb"\A\d+( +[01]?\.\d+| +[01]){4,}\s"),
    "Object detection (COCO annotations)": (".json", rb'"(bbox|iscrowd)"\s*:'),
    "Segmentation from polygons (LabelMe or VIA)": (".json", rb'"(shape_type|all_points_x)"\s*:'),
}
_EXCERPT_BYTES = 1 << 16
_MAX_UNSUPPORTED_FRACTION = 0.1


def find_format(path: str) -> str | None:
    """Return the name of a file's format, if it is a known one that is not supported."""
    parts = get_file_name(path).casefold().split(".")[1:]
    return _FORMAT_BY_SUFFIX.get(".".join(parts[-2:])) or _FORMAT_BY_SUFFIX.get("".join(parts[-1:]))


def check_file_formats(paths: Iterable[str], min_count: int = 1) -> None:
    """Raise for the most frequent unsupported format among `paths`, if it has `min_count` files."""
    paths = list(paths)
    paths_by_format = collections.defaultdict(list)
    for path in paths:
        paths_by_format[find_format(path)].append(path)
    unknown_paths = paths_by_format.pop(None, [])
    if any(map(_has_dicom_preamble, sample_evenly(unknown_paths))):  # scanners write no suffix
        paths_by_format["DICOM"] += unknown_paths
    name = max(paths_by_format, key=lambda name: len(paths_by_format[name]), default=None)
    if name and len(paths_by_format[name]) >= min_count:
        first, *others = paths_by_format[name]
        examples = first + (f" and {len(others):,} more" if others else "")
        raise UserError(f"{name} files are not supported yet: {examples}. {_FORMATS[name][1]}")


def check_class_formats(parent: Directory) -> None:
    """Raise if reading only the images in the subdirectories of `parent` would lose many examples."""
    candidates = [
        [path for path in child.list_other_files() if find_format(path) in _IMAGE_FORMATS]
        for child in parent.subdirectories
    ]
    if not any(candidates):
        return
    converted = {get_stem(path).partition(".")[0] for path in parent.list_images()}
    lost_paths = []
    is_class_lost = False
    for child, paths in zip(parent.subdirectories, candidates, strict=True):
        if child.image_count:  # cat/1.heic is not a second copy of dog/1.jpg
            stems = {get_stem(path).partition(".")[0] for path in child.list_images()}
        else:
            stems = converted if len(paths) >= parent.image_count else set()
        lost = [path for path in paths if get_stem(path).partition(".")[0] not in stems]
        is_class_lost |= len(lost) > max(child.image_count, 4)
        lost_paths += lost
    if is_class_lost or len(lost_paths) > _MAX_UNSUPPORTED_FRACTION * (len(lost_paths) + parent.image_count):
        try:
            check_file_formats(lost_paths)
        except UserError as error:
            raise UserError(f"{error} To skip them, set data.layout=class_directories.") from None


def check_annotations(root: Directory) -> None:
    """Raise if the labels below `root` are boxes or polygons."""
    check_annotation_files(root.list_other_files())


def check_annotation_files(files: list[str]) -> None:
    for task_name, (suffix, signature) in _ANNOTATION_SIGNATURES.items():
        for path in sample_evenly([path for path in files if path.casefold().endswith(suffix)], 24):
            if re.search(signature, _read_excerpts(path)):
                raise create_task_error(task_name, path)


def create_task_error(task_name: str, evidence: str | Path) -> UserError:
    return UserError(
        f"{task_name} is not supported yet: see {evidence}. The supported labels are one class, numbers or "
        "one mask for each image."
    )


def _read_excerpts(path: str) -> bytes:
    """Return the start, the middle and the end of a file: COCO lists its annotations after its images."""
    with contextlib.suppress(OSError), Path(path).open("rb") as file:
        size = Path(path).stat().st_size
        excerpts = []
        for offset in (0, size // 2, max(0, size - _EXCERPT_BYTES)):
            file.seek(offset)
            excerpts.append(file.read(_EXCERPT_BYTES))
        return b"\n".join(excerpts)
    return b""


def _has_dicom_preamble(path: str) -> bool:
    with contextlib.suppress(OSError), Path(path).open("rb") as file:
        return file.read(132)[128:] == b"DICM"
    return False
