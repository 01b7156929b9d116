"""From whatever names a model to its description and weights."""

import contextlib
import dataclasses
import operator
from pathlib import Path

from flax import linen as nn

from cnn_jax import console, hosts, pretrained, remote
from cnn_jax.checkpoints import Checkpoints, Stored
from cnn_jax.data import legacy_splits
from cnn_jax.data.manifest import Manifest
from cnn_jax.errors import UserError, listing, missing
from cnn_jax.models import code_fingerprint, network, registry
from cnn_jax.models.witness import Witness
from cnn_jax.pretrained import hub, tensor_files, timm_config
from cnn_jax.training import output_fingerprint
from cnn_jax.training.workdir import Workdir
from cnn_jax.transfer import adapter, backbone

_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_STEPS = {
    "best": operator.attrgetter("best_step"),
    "latest": operator.attrgetter("latest_step"),
    "resumable": operator.attrgetter("latest_described"),
}


def find(
    model: str | Path,
    checkpoint: str = "best",
    base: str | Path = "",
    module: registry.OwnModule | None = None,
) -> Stored:
    """A workdir, a Hugging Face id, a folder of timm's files, or a safetensors file."""
    if remote.is_remote(model) and not base:
        if found := from_workdir(Workdir(model), checkpoint):
            return found
        raise UserError(f"{model} is not a workdir, or has no checkpoint yet.")
    path = Path(model).expanduser()
    if base and not (path.is_file() and adapter.is_adapter(path)):
        raise UserError(f"--base is for a LoRA adapter's file, and {model} is not one.")
    if model in timm_config.ARCHITECTURES and not path.exists():
        raise UserError(f"No such workdir: {model}. Published weights are named as in timm/resnet18.a1_in1k.")
    if name := _on_hub(model):
        return pretrained.from_hub(name)
    if not path.exists():
        raise missing("workdir or model", path)
    if Workdir(path).checkpoints.is_dir():
        if found := from_workdir(Workdir(path), checkpoint):
            return found
        raise UserError(f"{path} has no checkpoint yet. Run its train command again.")

    file = _weights_in(path) if path.is_dir() else path
    if file.suffix.casefold() in _PICKLES:
        raise UserError(
            f"{file} is a pickle, and loading one can run code. "
            "Convert it to safetensors, as docs/transfer.md shows."
        )
    if file.suffix.casefold() != tensor_files.SUFFIX:
        raise UserError(f"{file} is not a model. Give a workdir, a Hugging Face id or a .safetensors file.")
    if not adapter.is_adapter(file):
        return pretrained.from_file(file)

    def frozen(source: str, adapted: Stored) -> network.Variables:
        if not base and Path(source).is_absolute() and not Path(source).exists():
            raise UserError(
                f"{file} adapts {source}, which is no longer there. "
                "Give its place with --base, or use the workdir of the run that made the adapter."
            )
        net = registry.rebuild(adapted.architecture, module)
        shapes = network.variable_shapes(net, adapted.architecture.name, adapted.spec.input.shape, 0)
        return headless(find(base or source, module=module), shapes, module)

    return adapter.read(file, frozen)


def canonical(model: str) -> str:
    """The name under which a config records a source, which holds from any directory."""
    if remote.is_remote(model):
        return model.rstrip("/")
    return model and (_on_hub(model) or str(Path(model).expanduser().resolve()))


def from_workdir(workdir: Workdir, checkpoint: str) -> Stored | None:
    with Checkpoints(workdir.checkpoints) as checkpoints:
        step = _STEPS[checkpoint](checkpoints)
        if step is None:
            return None
        architecture, spec, run = checkpoints.describe(step)

    def variables() -> network.Variables:
        with Checkpoints(workdir.checkpoints) as checkpoints:
            return checkpoints.bundle(step).variables

    # A transfer run records them, since its spec has the source's normalisation.
    run["pixel_statistics"] = run.get("pixels") or legacy_splits.list_pixel_statistics(spec.input)
    if not run.get("deduplicated"):  # its splits are reconstructed with the task and columns that it found
        with contextlib.suppress(UserError):
            columns = (workdir.stored_config() or {}).get("found", {}).get("columns", {})
            run["reader_keys"] = columns | {"task": spec.task}
    if checkpoint != "resumable" and not hosts.from_leader(workdir.results.exists):
        console.log_info(f"{workdir} has not finished training. Using its checkpoint of step {step:,}.")
    return Stored(workdir.address, architecture, spec, variables, run, workdir.load_manifest)


def checked_variables(stored: Stored, module: registry.OwnModule | None) -> network.Variables:
    """Return the variables. Raises if the model's code no longer computes what it did in training."""
    variables = stored.variables()
    code = stored.run.get("code")
    if not (code or stored.run.get("witness")):
        return variables
    net = registry.rebuild(stored.architecture, module)
    has_same_operations = code_fingerprint.is_comparable(code) and (
        code_fingerprint.hash_inference(net, stored.spec.input.shape) == stored.run["code"]["inference"]
    )
    # Other operations may still compute the same function, as after a refactoring or an upgrade.
    loaded = dataclasses.replace(stored, variables=lambda: variables)
    if not (has_same_operations or has_recorded_outputs(loaded, net, train=False)):
        raise UserError(
            f"This {type(getattr(net, 'backbone', net)).__name__} computes something else than the "
            f"{stored.architecture.name} that {stored.name} trained. Restore the model's code, "
            "or train again in another workdir."
        )
    return variables


def has_recorded_outputs(stored: Stored, module: nn.Module, train: bool) -> bool:
    """Whether `module` reproduces the outputs that the checkpoint records, if it records any."""
    if stored.run.get("witness"):
        witness = Witness(module, stored.spec.input.shape)
        return witness.agrees(stored.variables(), stored.run["witness"], train)
    if stored.run.get("outputs"):
        return output_fingerprint.matches_outputs(
            module, stored.variables(), stored.spec, stored.run["outputs"]
        )
    return True


def load_source_manifest(model: str) -> Manifest:
    """Return the manifest of a `transfer.source`. Nothing is known of published weights' examples."""
    if not model or _on_hub(model):
        return Manifest()
    with console.silenced(True):  # the source is found again for its weights
        return Manifest.from_arrays(find(model).load_manifest())


def headless(
    source: Stored, shapes: network.Variables, module: registry.OwnModule | None
) -> network.Variables:
    """The source's weights for a network of these shapes, all but its head."""
    wanted = network.nested(
        {path: array for path, array in network.flat(shapes).items() if path[1] != "head"}
    )
    return backbone.inherit(checked_variables(source, module), wanted, source.spec.input.shape[-1])


def _on_hub(model: str | Path) -> str | None:
    """A mistyped path such as runs/dmeo is not sent to the network."""
    name = hub.repository(model) if isinstance(model, str) and not Path(model).exists() else None
    local = name == model and name and name.partition("/")[0] != "timm" and Path(name).parent.is_dir()
    return None if local else name


def _weights_in(folder: Path) -> Path:
    files = sorted(folder.iterdir())
    found = [file for file in files if file.name == pretrained.WEIGHTS]
    found = found or [file for file in files if file.suffix.casefold() == tensor_files.SUFFIX]
    found = found or [file for file in files if file.suffix.casefold() in _PICKLES][:1]
    if len(found) > 1:
        raise UserError(f"{folder} holds {listing(file.name for file in found)}. Give one of those files.")
    if not found:
        inside = sorted(str(run.parent) for run in folder.glob("*/checkpoints"))
        advice = f"Did you mean {inside[0]!r}?" if inside else "Give the --workdir of a `cnn-jax train` run."
        raise UserError(
            f"{folder} is not a workdir or a model: it has no checkpoints folder and no "
            f"{pretrained.WEIGHTS}. {advice}"
        )
    return found[0]
