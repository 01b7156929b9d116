"""Named activations."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from flax import linen as nn
from flax import traverse_util
from jaxtyping import Array

from cnn_jax.errors import unknown

ACTIVATIONS = "activations"
PERTURBATIONS = "perturbations"

# Linen has one namespace for layers and variables. The mark lets a tap share its name with a layer.
_MARK = "@"

Edit = Callable[[str, Array], Array]  # from an activation's name and value to what takes its place
_edit: contextvars.ContextVar[Edit] = contextvars.ContextVar("edit", default=lambda name, x: x)


class _Reached(BaseException):
    """Not an Exception, so that no handler in a user's module takes it."""


def tap(module: nn.Module, name: str, x: Array) -> Array:
    """Name an activation, so that it can be read and differentiated against. It costs nothing until then."""
    x = _edit.get()("/".join((*module.path, name)), x)
    x = module.perturb(_MARK + name, x, PERTURBATIONS)
    module.sow(ACTIVATIONS, _MARK + name, x, init_fn=lambda: None, reduce_fn=lambda _, latest: latest)
    return x


@contextlib.contextmanager
def editing(edit: Edit) -> Iterator[None]:
    """While a network is called in this block, each of its named activations passes through `edit`."""
    token = _edit.set(edit)
    try:
        yield
    finally:
        _edit.reset(token)


def run_until(names: Sequence[str], network: Callable[[], Any]) -> list[Array]:
    """The named activations. The last is not yet tapped, and the layers after it are never called."""
    passed, outer = dict[str, Array](), _edit.get()

    def watch(name: str, x: Array) -> Array:
        if name == names[-1]:
            passed[name] = x
            raise _Reached
        passed[name] = outer(name, x)
        return passed[name]

    try:
        with editing(watch):
            network()
    except _Reached:
        return [passed[name] for name in names]
    raise unknown("activation", names[-1], passed)


def by_name(collection: Mapping[str, Any]) -> dict[str, Any]:
    """The taps in a Linen collection. One inside a submodule is named `submodule/tap`."""
    flat = traverse_util.flatten_dict(dict(collection))
    return {"/".join((*path[:-1], path[-1].removeprefix(_MARK))): value for path, value in flat.items()}
