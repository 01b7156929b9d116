"""TensorFlow Datasets, read without TensorFlow."""

import contextlib
import functools
import hashlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from cnn_jax import hosts, remote
from cnn_jax.console import bar, log_info
from cnn_jax.data import masks
from cnn_jax.data.source import Labels, Source, digest
from cnn_jax.errors import UserError, nearest
from cnn_jax.files import replacing
from cnn_jax.settings import DataSettings

PREFIX = "tfds:"
_CHUNK = 256
_MASK = re.compile("mask|segment|annotation|label")  # in the name of an Image feature


class TFDSSource(Source):
    """One split. Nothing is read until it is used."""

    def __init__(self, builder: Any, split: str, settings: DataSettings) -> None:
        self._builder, self._split, self._settings = builder, builder.info.splits[split], settings
        self._image, self._label, self._task = _keys(builder, settings.task)

    @property
    def task(self) -> str:
        return self._task

    @property
    def classes(self) -> tuple[str, ...]:
        feature = self._builder.info.features[self._label]
        return tuple(feature.names) if self._task == "classification" else super().classes

    def __len__(self) -> int:
        return self._split.num_examples

    @property
    def shard_lengths(self) -> list[int]:
        return self._split.shard_lengths

    @functools.cached_property
    def labels(self) -> Labels:
        if self._task == "segmentation":
            return masks.survey(self.mask, len(self), self.name, self._settings)
        return Labels(self._task, self.classes, self._index[0].astype(np.int32))

    def digests(self, indices: np.ndarray) -> np.ndarray:
        return (
            super().digests(indices)
            if self._task == "segmentation"
            else self._index[1][indices].view(np.uint64)
        )

    @property
    def labelled(self) -> bool:
        """TFDS gives the label -1 to a test split whose answers are secret."""
        return (
            len(self) > 0
            and min(self._examples(np.arange(1))[0][self._label].int64_list.value, default=0) >= 0
        )

    def mask(self, index: int) -> bytes:
        return self._examples(np.array([index]))[0][self._label].bytes_list.value[0]

    def read(self, indices: np.ndarray) -> list[bytes]:
        return [fields[self._image].bytes_list.value[0] for fields in self._examples(indices)]

    def name(self, index: int) -> str:
        return f"example {index} of {self._split.name}"

    @functools.cached_property
    def _index(self) -> np.ndarray:
        """Each example's label and digest. Hosts share the one pass over them, whose result is kept."""
        files = [Path(part.filename) for part in self._split.file_instructions]
        stamps = [
            (str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns)
            for file in files
            if file.exists()
        ]
        name = hashlib.sha256(repr((stamps, self._image, self._label)).encode()).hexdigest()[:32]
        kept, share = (
            platformdirs.user_cache_path("cnn-jax") / "labels" / f"{name}.npy",
            hosts.share(len(self)),
        )
        if all(hosts.from_all(kept.exists)):
            return np.load(kept)

        def read(indices: np.ndarray) -> np.ndarray:
            found = self._examples(indices)
            digests = np.array(
                [digest(fields[self._image].bytes_list.value[0]) for fields in found], np.uint64
            )
            return np.stack(
                [[fields[self._label].int64_list.value[0] for fields in found], digests.view(np.int64)]
            )

        def read_share() -> np.ndarray:
            rows, parts = np.arange(len(self))[share], [np.zeros((2, 0), np.int64)]
            with bar(f"Reading {self._split.name} labels", len(rows)) as progress:
                for start in range(0, len(rows), _CHUNK):
                    parts.append(read(rows[start : start + _CHUNK]))
                    progress.update(parts[-1].shape[1])
            return np.concatenate(parts, 1)

        index = np.concatenate(hosts.from_all(read_share), 1)
        with contextlib.suppress(OSError), replacing(kept) as draft, draft.open("wb") as file:
            np.save(file, index)
        return index

    def _examples(self, indices: np.ndarray) -> list[Any]:
        from google.protobuf.message import DecodeError
        from tensorflow_datasets.proto import tf_example_pb2

        try:
            records = self._records.__getitems__(indices.tolist())
            return [tf_example_pb2.Example.FromString(record).features.feature for record in records]
        except (DecodeError, RuntimeError, IndexError) as error:
            raise UserError(
                f"The {self._split.name} files in {self._builder.data_dir} are damaged. Prepare it again."
            ) from error

    @functools.cached_property
    def _records(self) -> Any:
        import tensorflow_datasets as tfds

        from cnn_jax.data.readers.tfrecord import TFRecords

        if self._builder.info.file_format in (None, tfds.core.FileFormat.TFRECORD):
            return TFRecords(
                [(part.filename, part.examples_in_shard) for part in self._split.file_instructions]
            )
        return self._builder.as_data_source(
            self._split.name, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
        )


def matches(path: Path) -> bool:
    return (path / "dataset_info.json").is_file() and (path / "features.json").is_file()


def read(path: Path, settings: DataSettings) -> dict[str, Source]:
    import tensorflow_datasets as tfds

    return _splits(tfds.builder_from_directory(path), settings)


def read_named(name: str, settings: DataSettings) -> dict[str, Source]:
    """The set `name[/config][:version]`, prepared first if need be."""
    data_dir = settings.tfds_dir

    def prepare() -> None:
        if _prepared(name, data_dir) is None:
            _keys(_stock(name, data_dir), settings.task)  # before a long download
            _prepare(name, data_dir)

    hosts.from_leader(prepare)  # first, since the hosts may share the folder
    hosts.from_all(prepare)
    return _splits(_prepared(name, data_dir), settings)


def describe(name: str, settings: DataSettings) -> tuple[tuple[int | None, ...], str, int] | None:
    """The declared image shape, task and class count of a set that is not prepared, with no download."""
    if _prepared(name, settings.tfds_dir):
        return None
    builder = _stock(name, settings.tfds_dir)
    image, label, task = _keys(builder, settings.task)
    features = builder.info.features
    return tuple(features[image].shape), task, getattr(features[label], "num_classes", 2)


def _splits(builder: Any, settings: DataSettings) -> dict[str, Source]:
    if remote.is_remote(builder.data_dir):
        return read(remote.copied(builder.data_dir), settings)
    sources = {str(split): TFDSSource(builder, split, settings) for split in builder.info.splits}
    return {split: source for split, source in sources.items() if split == "train" or source.labelled}


def _prepared(name: str, data_dir: str) -> Any:
    import tensorflow_datasets as tfds

    if remote.is_remote(data_dir):
        with remote.reaching(data_dir):
            remote.children(remote.path(data_dir))  # TFDS would take a bucket that refuses for an empty one
    try:
        return tfds.core.read_only_builder.builder_from_files(name, data_dir=_expanded(data_dir))
    except tfds.core.registered.DatasetNotFoundError:
        return None
    except ValueError as error:
        raise UserError(
            f"Cannot read tfds:{name}: {str(error).splitlines()[0].rstrip('.')}. "
            "Write tfds:NAME[/CONFIG][:VERSION], and give splits in data.train_split."
        ) from error


def _stock(name: str, data_dir: str) -> Any:
    import tensorflow_datasets as tfds

    bare = tfds.core.naming.parse_builder_name_kwargs(name)[0]
    known = tfds.list_builders(with_community_datasets=False)
    if str(bare) not in known:
        folder = Path(_expanded(data_dir) or tfds.core.constants.DATA_DIR).expanduser()
        guess = nearest(str(bare), [*known, *(entry.name for entry in folder.glob("*"))])
        advice = (
            f"Did you mean 'tfds:{guess}'?" if guess else "Set data.tfds_dir to the folder that holds it."
        )
        raise UserError(f"TFDS has no data set {str(bare)!r}, and none is prepared in {folder}. {advice}")
    try:
        return tfds.builder(name, data_dir=_expanded(data_dir))
    except ModuleNotFoundError as error:
        raise _needs_extra(name) from error
    except (ValueError, AssertionError) as error:
        raise UserError(" ".join(str(error).split())) from error


def _prepare(name: str, data_dir: str) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise _needs_extra(name)
    log_info(f"Downloading and preparing tfds:{name}. This is done once.")
    script = Path(__file__).with_name("tfds_prepare.py")
    # -P keeps this folder, with its own tfds.py, off the module path.
    command = [sys.executable, "-P", str(script), name, _expanded(data_dir) or ""]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        reason = done.stdout.strip() or f"exit status {done.returncode}"
        raise UserError(f"Could not prepare tfds:{name}: {reason}")


def _needs_extra(name: str) -> UserError:
    return UserError(
        f"tfds:{name} is not prepared yet, and preparing it needs TensorFlow. In the cnn-jax folder run: "
        f'{sys.executable} -m pip install ".[tfds]"  (or set data.tfds_dir, if it is prepared elsewhere)'
    )


def _keys(builder: Any, task: str) -> tuple[str, str, str]:
    """The names of the image and of its label or mask, and the task. Labels come before masks."""
    import tensorflow_datasets as tfds

    features, supervised = builder.info.features, builder.info.supervised_keys or ()

    def choose(kind: type, usual: str, masks: bool = False) -> str | None:
        fitting = [
            key
            for key, feature in features.items()
            if isinstance(feature, kind)
            and (kind is not tfds.features.Image or bool(_MASK.search(key)) == masks)
        ]
        preferred = [key for key in (*supervised, usual) if key in fitting]
        return preferred[0] if preferred else fitting[0] if len(fitting) == 1 else None

    image = choose(tfds.features.Image, "image") or choose(tfds.features.Image, "image_left")
    targets = {
        "classification": choose(tfds.features.ClassLabel, "label"),
        "segmentation": choose(tfds.features.Image, "segmentation_label", masks=True),
    }
    offered = [(key, kind) for kind, key in targets.items() if key and task in ("auto", kind)]
    if not (image and offered):
        raise UserError(
            f"tfds:{builder.name} is not an image {'classification' if task == 'auto' else task} set: "
            f"that needs one Image and one ClassLabel or mask, and it has {', '.join(features.keys())}."
        )
    if features[image].np_dtype not in (np.uint8, np.uint16):
        raise UserError(
            f"tfds:{builder.name} has floating-point images. Only 8-bit and 16-bit ones are read."
        )
    return image, *offered[0]


def _expanded(data_dir: str) -> str | None:
    return str(Path(data_dir).expanduser()) if data_dir.startswith("~") else data_dir or None
