"""The one number that an attribution explains."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cnn_jax.errors import UserError, listing, unknown
from cnn_jax.specs import DataSpec

# A class or a regression's number by name or by index, for all images or for each. None is the predicted one.
Target: TypeAlias = str | int | Sequence[str | int] | np.ndarray | None
PREDICTED = -1


class Aim(NamedTuple):
    """For each example, the score is a weighted sum of one output over its places."""

    output: Int[Array, " n"]
    weights: Float[Array, "n *space"]

    @classmethod
    def at(cls, outputs: Float[Array, "n *space outputs"], index: Array, spec: DataSpec) -> "Aim":
        """A class's logit, a number in the user's units, or a class's mean logit where it is predicted."""
        if spec.task == "regression":
            index = jnp.maximum(index, 0)
            return cls(index, jnp.array(spec.target_std, outputs.dtype)[index])
        if spec.task == "classification":
            decisions = (outputs + np.log(spec.calibration.decision_weights or 1)).argmax(-1)
            index = jnp.where(index == PREDICTED, decisions, index)
            return cls(index, jnp.ones(len(outputs), outputs.dtype))
        predicted = outputs.argmax(-1)
        sizes, classes = jax.lax.top_k(jax.nn.one_hot(predicted, outputs.shape[-1]).sum((1, 2)), 2)
        # The commonest class is usually the background.
        index = jnp.where(index == PREDICTED, jnp.where(sizes[:, 1] > 0, classes[:, 1], classes[:, 0]), index)
        inside = predicted == index[:, None, None]
        inside |= ~inside.any((1, 2), keepdims=True)
        return cls(index, inside.astype(outputs.dtype) / inside.sum((1, 2), keepdims=True))

    def slope(self, outputs: Float[Array, "n *space outputs"]) -> Float[Array, "n *space outputs"]:
        """Of the scores in the outputs. An aim for one example serves a batch of its variants."""
        chosen = jnp.expand_dims(self.output, range(1, outputs.ndim)) == jnp.arange(outputs.shape[-1])
        return jnp.broadcast_to(self.weights[..., None] * chosen, outputs.shape)

    def scores(self, outputs: Float[Array, "n *space outputs"]) -> Float[Array, " n"]:
        return (self.slope(outputs) * outputs).sum(range(1, outputs.ndim))


def indices(target: Target, classes: tuple[str, ...], count: int) -> np.ndarray:
    """For each of so many images."""
    if target is None:
        return np.full(count, PREDICTED)
    if np.ndim(target) == 0:
        return np.full(count, _index(np.asarray(target).item(), classes))
    if len(each := np.asarray(target, object)) != count:
        raise UserError(f"There are {len(each)} targets for {count} images. Give one, or one for each.")
    return np.array([_index(one, classes) for one in each])


def _index(target: object, classes: tuple[str, ...]) -> int:
    if isinstance(target, str):
        if target in classes:
            return classes.index(target)
        if len(alike := [i for i, name in enumerate(classes) if name.casefold() == target.casefold()]) == 1:
            return alike[0]
        # ImageNet's namesakes are told apart as in "crane (n02012849)".
        if namesakes := [name for name in classes if name.casefold().startswith(f"{target.casefold()} (")]:
            raise UserError(f"Unknown target {target!r}. Choose from: {listing(map(repr, namesakes))}.")
        if not target.isdecimal() or any(name.isdecimal() for name in classes):
            raise unknown("target", target, classes)
        target = int(target)
    if not isinstance(target, int | np.integer) or not 0 <= target < len(classes):
        raise UserError(f"A target is a name, or an index from 0 to {len(classes) - 1}, not {target!r}.")
    return int(target)
