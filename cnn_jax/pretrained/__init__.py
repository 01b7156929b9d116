"""Published weights: timm's from the Hugging Face hub or from a folder, and torchvision's AlexNet."""

from collections.abc import Callable
from pathlib import Path

from cnn_jax.checkpoints import Stored
from cnn_jax.errors import UserError
from cnn_jax.pretrained import hub, tensor_files, timm_config, torch_weights
from cnn_jax.specs import Architecture, DataSpec

CONFIG, WEIGHTS = "config.json", "model.safetensors"


def from_hub(model: str) -> Stored:
    described = timm_config.read(hub.download(model, CONFIG), model)
    return _stored(model, *described, lambda: hub.download(model, WEIGHTS))


def from_file(file: Path) -> Stored:
    """A safetensors file of AlexNet, or of a timm model whose config is beside it."""
    shapes, config = tensor_files.header(file)[0], file.with_name(CONFIG)
    if shapes.get("features.0.weight", [])[2:] == [11, 11]:
        described = timm_config.alexnet(shapes.get("classifier.6.weight", [1000])[0])
    elif config.is_file():
        described = timm_config.read(config, str(file))
    else:
        raise UserError(f"{file} is not torchvision's AlexNet, so it needs timm's {CONFIG} in its folder.")
    return _stored(str(file.absolute()), *described, lambda: file)


def _stored(name: str, architecture: Architecture, spec: DataSpec, file: Callable[[], Path]) -> Stored:
    return Stored(
        name,
        architecture,
        spec,
        lambda: torch_weights.convert(tensor_files.tensors(file()), architecture, spec, name),
    )
