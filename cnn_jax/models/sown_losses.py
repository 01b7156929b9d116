"""Auxiliary losses that a module reports with `self.sow("losses", name, value)`."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import traverse_util
from jaxtyping import Array

from cnn_jax.models.train_flags import split_words

_LOSS_WORDS = {
    "loss",
    "losses",
    "penalty",
    "penalties",
    "regularization",
    "regularisation",
    "regularizer",
    "regularizers",
}


class SowCall(NamedTuple):
    collection: str
    module_path: tuple[str, ...]
    name: str
    shapes: list[tuple[int, ...]]  # of the value's leaves
    is_stored: bool  # False if the collection was immutable


def is_loss_collection(collection: str) -> bool:
    """Return whether every value in `collection`, such as "losses" or "aux_loss", is a term of the loss."""
    return not _LOSS_WORDS.isdisjoint(split_words(collection)[-1:])


def is_named_like_loss(name: str) -> bool:
    return not (_LOSS_WORDS | {"kl", "kld"}).isdisjoint(split_words(name))


def get_losses(collections: Mapping[str, Any]) -> list[Array]:
    """Return a float32 scalar for each value in the loss collections. `nn.scan` stacks values, which add."""
    losses = {name: values for name, values in collections.items() if is_loss_collection(name)}
    return [jnp.asarray(loss, jnp.float32).sum() for loss in jax.tree.leaves(losses)]


def remove_sown_values(variables: Mapping[str, Any], sow_calls: Sequence[SowCall] = ()) -> dict[str, Any]:
    """Return `variables` without the loss collections, and without the tuples that `sow_calls` append to."""
    kept = {name: values for name, values in variables.items() if not is_loss_collection(name)}
    sown_names = {(call.collection, call.name) for call in sow_calls if call.collection in kept}
    if not sown_names:
        return kept
    values = traverse_util.flatten_dict(kept)
    return traverse_util.unflatten_dict(
        {
            path: value
            for path, value in values.items()
            if not (isinstance(value, tuple) and (path[0], path[-1]) in sown_names)
        }
    )


@contextlib.contextmanager
def record_sow_calls() -> Iterator[list[SowCall]]:
    """Yield a list that receives each call of `Module.sow` in the block, whether or not it stores a value."""
    calls: list[SowCall] = []

    def install_recorder(method: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
        module = context.module

        def sow(col: str, name: str, value: Any, *sow_args: Any, **sow_kwargs: Any) -> bool:
            is_stored = type(module).sow(module, col, name, value, *sow_args, **sow_kwargs)
            shapes = [getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(value)]
            calls.append(SowCall(col, module.path, name, shapes, is_stored))
            return is_stored

        # Flax does not intercept `sow`. A bound module is a copy that lasts for one `init` or `apply`.
        if module.scope is not None:
            object.__setattr__(module, "sow", sow)
        return method(*args, **kwargs)

    with nn.intercept_methods(install_recorder):
        yield calls
