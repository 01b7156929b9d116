"""A LoRA run's changes in one small safetensors file: the factors and the new layers."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy

from cnn_jax.checkpoints import Bundle, Stored, description, read_description
from cnn_jax.data.fingerprints import Fingerprints
from cnn_jax.data.manifest import Manifest
from cnn_jax.errors import UserError
from cnn_jax.files import replacing
from cnn_jax.models import lora, network
from cnn_jax.pretrained import tensor_files
from cnn_jax.transfer.backbone import new_layers

_KEY = "cnn_jax_adapter"
_EXAMPLES_PREFIX = "examples/"


def is_adapter(path: Path) -> bool:
    return _KEY in tensor_files.header(path)[1]


def write(path: Path, bundle: Bundle, source: str, manifest: Manifest) -> None:
    """Of `manifest` only the pixel hashes are stored, 8 bytes an example, which identify exact copies."""
    arrays = network.flat(bundle.variables)
    new = new_layers(bundle.spec)
    own = {key: array for key, array in arrays.items() if key[1] in new or key[-1] in lora.FACTORS}
    about = description(bundle) | {
        "source": source,
        "digest": _digest({key: array for key, array in arrays.items() if key not in own}),
    }
    tensors = {"/".join(key): np.array(array, order="C") for key, array in own.items()}
    for role, fingerprints in manifest.fitted.items():
        tensors[_EXAMPLES_PREFIX + role] = np.unique(fingerprints.pixel_hashes)
    with replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(tensors, {_KEY: json.dumps(about)}))


def read(path: Path, backbone: Callable[[str, Stored], network.Variables]) -> Stored:
    """`backbone` gives the frozen variables, from the source's name and the adapted network's description."""
    try:
        about = json.loads(tensor_files.header(path)[1][_KEY])
        source, digest, described = about["source"], about["digest"], read_description(about, path)
    except UserError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"The adapter {path} is damaged ({type(error).__name__}). Get it again.") from error

    def variables() -> network.Variables:
        found = network.flat(backbone(source, stored))
        frozen = {key: array for key, array in found.items() if key[1] not in new_layers(stored.spec)}
        if _digest(frozen) != digest:
            raise UserError(
                f"{path} was trained on other weights, those that {source} had then. Give them with --base."
            )
        own = {tuple(key.split("/")): array for key, array in tensor_files.tensors(path).items()}
        return network.nested(frozen | {key: own[key] for key in own if f"{key[0]}/" != _EXAMPLES_PREFIX})

    def load_manifest() -> dict[str, np.ndarray]:
        inherited = {
            key.removeprefix(_EXAMPLES_PREFIX): Fingerprints.from_checksums(hashes)._replace(
                pixel_hashes=hashes
            )
            for key, hashes in safetensors.numpy.load_file(path).items()
            if key.startswith(_EXAMPLES_PREFIX)
        }
        return Manifest(inherited=inherited).to_arrays()

    stored = Stored(str(path.resolve()), *described, variables, load_manifest=load_manifest)
    return stored


def _digest(arrays: dict[network.Path, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for key in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[key]).data)
    return digest.hexdigest()
