"""A trained network, ready to use."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import linen as nn

from cnn_jax import hosts, layers, tasks
from cnn_jax.api import loaders, stored
from cnn_jax.api.results import Embeddings, Estimates, Masks, Predictions
from cnn_jax.checkpoints import Bundle
from cnn_jax.console import bar, log_info
from cnn_jax.data import evaluation_split, inputs, preprocess, readers, tiles
from cnn_jax.data.manifest import Manifest
from cnn_jax.data.source import Selection
from cnn_jax.errors import UnsuitedError, UserError, raise_for_unreadable_files, unknown
from cnn_jax.interpret.examples import Examples
from cnn_jax.models import lora, network, registry
from cnn_jax.pretrained import imagenet
from cnn_jax.specs import InputSpec
from cnn_jax.training import evaluate
from cnn_jax.training.devices import Devices
from cnn_jax.transfer import backbone

# From variables and a held batch to arrays with a row for each example.
Forward = Callable[[network.Variables, Any], Any]


class Model:
    """A network with its weights, preprocessing and class names. Get one from `cnn_jax.load`.

    Methods take images as files, folders, Pillow images or arrays of pixels, one or many, in any size.
    `batch_size` does not change a result. By default it suits the image size and the device.
    """

    def __init__(
        self,
        bundle: Bundle,
        module: nn.Module,
        provenance: dict[str, Any],
        address: str = "",
        load_manifest: Callable[[], dict[str, np.ndarray]] = dict,
    ) -> None:
        self.address = address  # the workdir, file or Hugging Face id that it was loaded from
        self.name = Path(address).name or bundle.architecture.name
        self._load_manifest = load_manifest
        self.architecture, self.spec, self.module = bundle.architecture, bundle.spec, module
        self.variables = jax.device_put(bundle.variables)
        self._provenance, spec = provenance, self.spec.input

        def taps(variables: network.Variables, x: jax.Array, names: tuple[str, ...], grid: int | None) -> Any:
            x = preprocess.normalize(x, spec)
            collected = network.apply(module, variables, x, mutable=layers.ACTIVATIONS)[1]
            found = layers.by_name(collected.get(layers.ACTIVATIONS, {}))
            if strangers := [name for name in names if name not in found]:
                raise unknown("activation", strangers[0], found)
            chosen = {name: found[name] for name in names or found}
            return chosen if grid is None else layers.pool_to_vector(chosen[names[0]], grid)

        self._forward = jax.jit(evaluate.forward(module, spec))
        self._taps = jax.jit(taps, static_argnames=("names", "grid"))

    def __repr__(self) -> str:
        return f"Model({self.architecture.name}, input {self.spec.input.shape}, {len(self.classes)} classes)"

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes

    def predict(
        self, images: inputs.ImagesLike, *, batch_size: int | None = None, skip_unreadable: bool = False
    ) -> Any:
        """Each image's class as `Predictions`, its numbers as `Estimates`, or its mask as `Masks`."""
        batches = list(self.predict_batches(images, batch_size=batch_size, skip_unreadable=skip_unreadable))
        return batches[0].join(batches)

    def predict_batches(
        self, images: inputs.ImagesLike, *, batch_size: int | None = None, skip_unreadable: bool = False
    ) -> Iterator[Any]:
        """As `predict`, a batch at a time, so that memory does not grow with the number of images."""
        self._need_head()
        task = tasks.for_data(self.spec)
        if isinstance(task, tasks.Segmentation):
            for name, bands in self._tiled(images, batch_size, skip_unreadable):
                yield Masks.of(name, bands, self.classes)
            return
        for outputs, paths, unreadable in self._map(self._logits, images, batch_size, skip_unreadable):
            if isinstance(task, tasks.Regression):
                yield Estimates(paths, task.in_units(outputs), unreadable, self.classes)
            else:
                yield Predictions.from_logits(outputs, paths, unreadable, self.spec)

    def embed(
        self, images: inputs.ImagesLike, layer: str = "features", *, grid: int = 1, **options: Any
    ) -> Embeddings:
        """A vector for each image: a named activation, averaged down to `grid` cells a side. 0 keeps all.

        `options` are those of `predict`.
        """
        return Embeddings.join(self.embed_batches(images, layer, grid=grid, **options))

    def embed_batches(
        self,
        images: inputs.ImagesLike,
        layer: str = "features",
        *,
        grid: int = 1,
        batch_size: int | None = None,
        skip_unreadable: bool = False,
    ) -> Iterator[Embeddings]:
        """As `embed`, a batch at a time."""
        if grid < 0:
            raise UserError(f"The grid must be at least 0, not {grid}.")
        forward = functools.partial(self._taps, names=(layer,), grid=grid)
        for features, paths, unreadable in self._map(forward, images, batch_size, skip_unreadable):
            yield Embeddings(paths, features, unreadable)

    def logits(self, images: inputs.ImagesLike, *, batch_size: int | None = None) -> np.ndarray:
        """The calibrated logits, as (images, classes), or for masks (images, height, width, classes)."""
        self._need_head()
        if self.spec.task == "segmentation":
            found = [
                np.concatenate([band[1] for band in bands]) for _, bands in self._tiled(images, batch_size)
            ]
            if len({logits.shape for logits in found}) > 1:
                raise UserError("These images differ in size. Ask for the logits of one at a time.")
            return np.stack(found)
        return np.concatenate([logits for logits, _, _ in self._map(self._logits, images, batch_size)])

    def activations(
        self, images: inputs.ImagesLike, names: str | Sequence[str] = (), *, batch_size: int | None = None
    ) -> dict[str, np.ndarray]:
        """The named activations, or all of them. `summary` lists the names."""
        forward = functools.partial(
            self._taps, names=(names,) if isinstance(names, str) else tuple(names), grid=None
        )
        batches = [found for found, _, _ in self._map(forward, images, batch_size)]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *batches)

    @hosts.together()
    def evaluate(
        self, data: readers.DataLike | None = None, *, split: str = "", batch_size: int | None = None
    ) -> dict[str, Any]:
        """The task's metrics with their confidence intervals, as results.json holds them.

        Args:
            data: any source, or a pair (inputs, labels). By default, the one that the model was trained on.
            split: train, validation, test or TFDS split syntax. By default the test split, or all of a source
                that has no splits. Examples that the model or its transfer sources were fitted on are never
                counted as test data.
        """
        self._need_head()
        size, devices = self._batch_size(batch_size), Devices()
        source = self._labelled(data, split)
        # Read once, so there is nothing to gain by keeping it on the device.
        loader = loaders.create_evaluation_loader(source, self.spec, devices.shared)
        evaluator = evaluate.Evaluator(self.module, self.spec, devices)
        return evaluator(self.variables, loader, min(size, max(loader.epoch_size, 1))).metrics

    def examples(self, data: Any = None, *, split: str = "") -> Examples:
        """For `cnn_jax.interpret`: those that `evaluate` would take, or any images without their labels."""
        if not (data is None or isinstance(data, str | Path | tuple | Mapping)):
            return Examples.unlabelled(data, self.spec)
        try:
            self._need_head()
            source = self._labelled(data, split, require_unseen=False)
        except UserError as error:
            if split or not (isinstance(data, str | Path) and inputs.holds_images(data)):
                raise
            if Path(data).expanduser().is_dir() and any(
                part.is_dir() for part in Path(data).expanduser().iterdir()
            ):
                log_info(f"Using the images of {data} without labels. {error}")
            return Examples.unlabelled(data, self.spec)
        return Examples(source, np.arange(len(source)), self.classes)

    def export(self, path: str | Path) -> None:
        """Write an ONNX file that takes pixels, and holds the normalisation and the class names."""
        from cnn_jax import export

        bundle = Bundle(self.architecture, self.spec, self.variables)
        export.write(Path(path).expanduser(), self.module, bundle, model_address=self.address)

    def _labelled(self, data: readers.DataLike | None, split: str, require_unseen: bool = True) -> Selection:
        if data is None and not self._provenance:
            raise UnsuitedError("Published weights come with no data. Give some with --data.")
        synonyms = {} if self._provenance else imagenet.classes(len(self.classes))
        manifest = Manifest.from_arrays(self._load_manifest())
        return evaluation_split.select_examples(
            data, split, self.spec, self._provenance, manifest, synonyms, require_unseen
        )

    def _logits(self, variables: network.Variables, batch: np.ndarray) -> np.ndarray:
        """Calibration is applied on the host, so that all runs of an architecture share one compilation."""
        return self.spec.calibration.apply(np.asarray(self._forward(variables, batch)))

    def _map(
        self,
        forward: Forward,
        images: inputs.ImagesLike,
        batch_size: int | None,
        skip_unreadable: bool = False,
    ) -> Iterator[tuple[Any, list[str], dict[str, str]]]:
        """For each batch: the results for the readable images, their names, and the others' reasons."""
        size, given = self._batch_size(batch_size), inputs.Inputs(images, self.spec.input)
        # Powers of two, so that calls with any number of images share a few compiled sizes.
        size = min(size, 1 << (len(given) - 1).bit_length())
        with bar("Computing", len(given)) as progress:
            for names, batch, failures in given.batches(size):
                unreadable = {names[i]: reason for i, reason in failures.items()}
                raise_for_unreadable_files({} if skip_unreadable else unreadable)
                rows = [i for i in range(len(batch)) if i not in failures]
                result = forward(self.variables, np.resize(batch, (size, *batch.shape[1:])))
                layers.release_abandoned_memory()
                progress.update(len(batch))
                kept = jax.tree.map(lambda array, rows=rows: np.asarray(array)[rows], result)
                yield kept, [names[i] for i in rows], unreadable

    def _tiled(
        self, images: inputs.ImagesLike, batch_size: int | None, skip_unreadable: bool = False
    ) -> Iterator[tuple[str, Iterator[tiles.Band] | str]]:
        """Each image's name, with its logits or else why it cannot be used."""

        def run(batch: np.ndarray) -> np.ndarray:
            layers.release_abandoned_memory()
            return self._logits(self.variables, batch)

        given = inputs.Inputs(images, self.spec.input)
        named, ahead = tiles.twice(given.wholes())
        readable = (image for _, image in ahead if not isinstance(image, str))
        results = tiles.outputs(run, readable, self.spec.input.shape[:2], self._batch_size(batch_size))
        with bar("Computing", len(given)) as progress:
            for name, image in named:
                raise_for_unreadable_files(
                    {name: image} if isinstance(image, str) and not skip_unreadable else {}
                )
                yield name, image if isinstance(image, str) else next(results)
                progress.update()

    def _batch_size(self, asked: int | None) -> int:
        if asked is not None and asked < 1:
            raise UserError(f"The batch size must be at least 1, not {asked}.")
        return asked or layers.inference_batch_size(self.spec.input.shape)

    def _need_head(self) -> None:
        if not self.classes:
            raise UserError("These weights have no classes. Use them with embed, or as a transfer.source.")


def load(
    model: str | Path,
    *,
    module: registry.OwnModule | None = None,
    checkpoint: str = "best",
    image_size: int | tuple[int, int] = 0,
    channels: int = 0,
    base: str | Path = "",
    merge: bool = True,
    white_level: float = 0,
) -> Model:
    """Load a trained network.

    Args:
        model: a workdir, a Hugging Face id such as "timm/resnet18.a1_in1k", a folder of such a model's files,
            or a safetensors file: a LoRA adapter, or torchvision's AlexNet.
        module: the Linen module, if the run trained one of your own.
        checkpoint: "best" on validation, or "latest".
        image_size, channels: in place of those that the network was trained on.
        base: for an adapter, where the network that it adapts now is.
        merge: whether LoRA's updates are added into the kernels, which is faster and gives the same logits.
        white_level: the value of full brightness in the inputs, such as 16383 for 14-bit files. 0 infers it.
    """
    if checkpoint not in ("best", "latest"):
        raise unknown("checkpoint", checkpoint, ("best", "latest"))
    if not 0 <= white_level < np.inf:
        raise UserError(f"white_level must be a positive number, or 0 to infer it, not {white_level}.")
    layers.configure_process()
    found = stored.find(model, checkpoint, base, module)
    net, variables = registry.rebuild(found.architecture, module), stored.checked_variables(found, module)
    spec = dataclasses.replace(found.spec, input=_resized(found.spec.input, image_size, channels))
    if spec != found.spec:
        outputs, masks = len(spec.classes), spec.task == "segmentation"
        shapes = network.variable_shapes(net, found.architecture.name, spec.input.shape, outputs, masks)
        variables = backbone.inherit(variables, shapes, found.spec.input.shape[-1])
    spec = dataclasses.replace(spec, input=dataclasses.replace(spec.input, input_white_level=white_level))
    bundle = Bundle(found.architecture, spec, lora.merge(variables) if merge else variables)
    return Model(bundle, net, found.run, found.name, found.load_manifest)


def _resized(spec: InputSpec, image_size: int | tuple[int, int], channels: int) -> InputSpec:
    sides = np.broadcast_to(image_size or spec.shape[:-1], len(spec.shape) - 1).tolist()
    if not 0 < min(sides) <= max(sides) <= 8192 or channels < 0:
        raise UserError("An image size must be from 1 to 8192, and the channels at least 1.")
    if channels not in (0, spec.shape[-1]):
        mean, std = (tuple(np.resize(values, channels).tolist()) for values in (spec.mean, spec.std))
        spec = dataclasses.replace(spec, mean=mean, std=std)
    return dataclasses.replace(spec, shape=(*sides, channels or spec.shape[-1]))
