"""A network's loss and score under each of many settings, in one pass over some examples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from cnn_jax import tasks
from cnn_jax.interpret.examples import Batch, Examples
from cnn_jax.interpret.net import Net
from cnn_jax.tasks import outcomes

# From the network, a batch's pixels and targets, and one setting, to the outputs and their targets.
Trial = Callable[[Net, Any, Any, Any], tuple[Array, Any]]


@dataclass(frozen=True)
class Sweep:
    settings: Sequence[Any]
    loss: np.ndarray
    score: np.ndarray
    metric: str  # what the score is, by its name in results.json
    labelled: bool  # if not, the targets are the network's own predictions when nothing is changed
    signals: bool = False  # whether the examples are signals, and not images
    left_out: tuple[str, ...] = ()  # the settings that could not be tried


def sweep(net: Net, examples: Examples, trial: Trial, settings: Sequence[Any], title: str) -> Sweep:
    task, found = tasks.for_data(net.spec), [list[outcomes.Outcomes]() for _ in settings]
    for batch in with_targets(net, examples, title):
        for setting, parts in zip(settings, found, strict=True):
            result = trial(net, batch.pixels, batch.targets, setting)
            outputs, targets = (np.asarray(array)[: len(batch.places)] for array in result)
            pieces = (
                zip(outputs, targets, strict=True)
                if net.spec.task == "segmentation"
                else [(outputs, targets)]
            )
            with np.errstate(all="ignore"):
                new = [task.outcomes(*piece) for piece in pieces]
            # Only AUC and calibration need the logits.
            parts += [
                {key: part[key] for key in part if key not in ("logs", "sample_logits")} for part in new
            ]
    metrics = [task.metrics(outcomes.join(parts)) for parts in found]
    metric = tasks.METRICS[net.spec.task]
    loss, score = (np.array([one[key] for one in metrics], float) for key in ("loss", metric))
    return Sweep(
        settings, loss, score, metric, examples.labelled_for(net.spec), len(net.spec.input.shape) == 2
    )


def with_targets(net: Net, examples: Examples, title: str) -> Iterator[Batch]:
    """Examples that have no labels get the network's predictions."""
    net.need_head()
    for batch in examples.batches(net.spec, net.batch_size(None, len(examples)), title, with_targets=True):
        if batch.targets is None:
            found, task = np.asarray(outputs(net, batch.pixels)), tasks.for_data(net.spec)
            if isinstance(task, tasks.Regression):
                own = task.in_units(found)
            else:
                own = net.spec.calibration.select_classes(np.exp(found - found.max(-1, keepdims=True)))
            batch = batch._replace(targets=own)
        yield batch


@jax.jit
def outputs(net: Net, pixels: Any) -> Array:
    return net.outputs(net.normalize(pixels))


def losses(net: Net, outputs: Array, targets: Array) -> Array:
    """Each example's, as training has it but with no smoothing."""
    if net.spec.task == "regression":
        targets = (targets - np.array(net.spec.target_mean)) / np.array(net.spec.target_std)
    loss = tasks.for_data(net.spec).loss
    return jax.vmap(lambda y, target: loss(y[None], target[None], 0.0))(outputs, targets)
