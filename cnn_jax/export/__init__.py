"""A network as an ONNX file, through jax2onnx."""

import functools
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax2onnx
import numpy as np
import onnx
import onnxruntime
from flax import linen as nn

from cnn_jax.checkpoints import Bundle
from cnn_jax.data import preprocess
from cnn_jax.errors import UserError
from cnn_jax.export.replay import replay
from cnn_jax.files import check_output
from cnn_jax.models import lora, network
from cnn_jax.storage.origins import ModelIdentity, Origin, compute_digest
from cnn_jax.storage.outputs import OutputWriter
from cnn_jax.training import evaluate

INPUT = "images"
# The fields of `InputSpec` that describe the preprocessing that is left to the caller.
_PREPROCESSING_FIELDS = (
    "shape",
    "white",
    "full_scale",
    "mean",
    "interpolation",
    "keep_aspect",
    "crop_fraction",
    "pad",
    "percentiles",
    "percentiles_per_channel",
    "alpha_as_channel",
    "frames_as_channels",
)
_OPSET = 21
_MOST_BYTES = 2**31  # of a protocol buffer
_TOLERANCE = 1e-3  # of the largest output


def write(path: Path, module: nn.Module, bundle: Bundle, model_address: str = "") -> None:
    """Write an ONNX file, after checking that ONNX Runtime reproduces the network's outputs from it.

    `model_address` is where the model was loaded from. It lets a later checkpoint replace an earlier export.
    """
    check_output(path, ".onnx")
    identity = ModelIdentity(model_address, compute_digest(jax.tree.leaves(bundle.variables)))
    writer = OutputWriter(Origin("export", identity))
    writer.check_replaceable(path)
    spec, name = bundle.spec.input, bundle.architecture.name
    variables = jax.device_get(lora.merge(bundle.variables))
    if 4 * network.count(variables) >= _MOST_BYTES:
        raise UserError(f"{name} has more than the 2 GiB of weights that one ONNX file holds.")

    def forward(variables: network.Variables, x: jax.Array) -> jax.Array:
        outputs = evaluate.forward(module, spec, unrolled=True)(variables, x)
        mean, std = (
            np.array(values, np.float32) for values in (bundle.spec.target_mean, bundle.spec.target_std)
        )
        return outputs * std + mean if bundle.spec.target_std else bundle.spec.calibration.apply(outputs)

    x = np.random.default_rng(0).normal(spec.mean, spec.std, (3, *spec.shape)) * (spec.white or 1)
    with jax.default_matmul_precision("highest"):
        expected = np.asarray(jax.jit(forward)(variables, x := x.astype(np.float32)))
    try:
        content = _convert(functools.partial(forward, variables), bundle)
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        (found,) = session.run(None, {INPUT: x})
    except Exception as error:  # whatever a user's module, the converter or the runtime raises
        raise UserError(f"Cannot convert {name} to ONNX: {str(error).strip().splitlines()[0]}") from error
    if not np.allclose(found, expected, 0, _TOLERANCE * np.abs(expected).max()):
        raise UserError(f"In ONNX, {name} gives other outputs than it does here, so no file was written.")
    writer.write_files({path: content})


def _convert(forward: Callable[[jax.Array], jax.Array], bundle: Bundle) -> bytes:
    for library in ("jax2onnx", "onnx_ir"):  # they warn of each plug-in and each shape that they leave out
        logging.getLogger(library).setLevel(logging.ERROR)
    batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *bundle.spec.input.shape), np.float32)
    traced = jax.make_jaxpr(forward)(batch)
    proto = jax2onnx.to_onnx(
        lambda x: replay(traced, x)[0],
        [batch],
        model_name=bundle.architecture.name,
        opset=_OPSET,
        input_names=[INPUT],
        output_names=[
            "values" if bundle.spec.target_std else "logits" if bundle.spec.classes else "features"
        ],
    )
    del proto.graph.value_info[:]  # the converter's notes of inner shapes, some of them wrong
    metadata: dict[str, Any] = {
        "classes": bundle.spec.classes,
        "input": {key: getattr(bundle.spec.input, key) for key in _PREPROCESSING_FIELDS},
        "description": preprocess.describe_input(bundle.spec.input),
    }
    if bundle.spec.calibration.decision_weights:
        metadata["decision_weights"] = bundle.spec.calibration.decision_weights
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in metadata.items()})
    return proto.SerializeToString()
