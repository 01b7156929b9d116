"""Checks that training would ignore neither a train flag nor a sown loss of a user's module."""

import contextlib
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.core import DenyList

from cnn_jax import layers
from cnn_jax.errors import UserError, listing
from cnn_jax.models import network, sown_losses, train_flags
from cnn_jax.models.sown_losses import SowCall

_FLAG_ADVICE = "Give its __call__ the argument `train: bool`"


@dataclass
class _Trace:
    """What one abstract call of a module in training mode did."""

    module_paths: set[network.Path] = field(default_factory=set)
    # For each dropout, normalisation or other submodule that takes a train flag: whether it was training.
    layer_modes: dict[network.Path, bool] = field(default_factory=dict)
    omitted_flags: list[tuple[str, type]] = field(default_factory=list)  # each with its submodule's class
    sow_calls: list[SowCall] = field(default_factory=list)
    variables: dict[network.Path, Any] = field(default_factory=dict)

    def intercept(self, method: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
        module = context.module
        if context.method_name == "__call__" and module.scope is not None:
            self.module_paths.add(module.path)
            if module.path:
                self._record_flags(module, args, kwargs)
        return method(*args, **kwargs)

    def _record_flags(self, module: nn.Module, args: tuple, kwargs: dict) -> None:
        given = inspect.signature(module.__call__).bind_partial(*args, **kwargs).arguments | kwargs
        flags = train_flags.get_flag_arguments(module, True) or train_flags.get_flag_fields(module, True)
        fields = train_flags.get_fields(module)
        defaults = train_flags.get_call_options(module)
        for name, training_value in flags.items():
            value = fields.get(name) if given.get(name) is None else given[name]
            if isinstance(value, bool):
                self.layer_modes[module.path] = value == training_value
            elif value is None and defaults.get(name) is not None:  # a default of None means "not needed"
                self.omitted_flags.append((name, type(module)))


def check_trainable(module: nn.Module, input_shape: tuple[int, ...]) -> None:
    """Raise if `module`, which may be cut for transfer, has a train flag or a loss of unclear meaning."""
    backbone = train_flags.get_backbone(module)
    if _is_built_in(type(backbone)):
        return
    name = type(backbone).__name__
    ambiguous_flags = train_flags.find_ambiguous_flags(backbone)
    if ambiguous_flags:
        raise UserError(
            f"`{ambiguous_flags[0]}` of {name} looks like a train flag, but its values for training and "
            f"inference are unclear. {_FLAG_ADVICE} in its place, or rename it if it is no train flag."
        )
    trace = _trace_training(backbone, input_shape)
    if not (train_flags.get_flag_arguments(backbone, True) or train_flags.get_flag_fields(backbone, True)):
        _check_needs_no_flag(backbone, input_shape, trace)
    if module is not backbone:
        full_trace = trace
        trace = _trace_training(module, input_shape)
        _check_cut_keeps_losses(name, full_trace, trace)
    _check_losses(name, trace)


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("cnn_jax.")


def _trace_training(module: nn.Module, input_shape: tuple[int, ...]) -> _Trace:
    """Trace `module` without computing. If it fails, return what it did until then."""
    trace = _Trace()

    def initialize(inputs: jax.Array) -> None:
        rngs = dict.fromkeys(("params", "dropout", layers.SHARED_RNG), jax.random.key(0))
        variables = train_flags.set_flag_fields(module, True).init(
            rngs,
            inputs,
            mutable=DenyList([layers.ACTIVATIONS, layers.PERTURBATIONS]),
            **train_flags.get_flag_arguments(module, True),
        )
        trace.variables = network.flat(jax.tree.map(lambda leaf: math.prod(jnp.shape(leaf)), variables))

    inputs = jax.ShapeDtypeStruct((1, 2, *input_shape), jnp.float32)  # one device with a batch of 2
    # The same error recurs in `network.variable_shapes` or in the training step, which report it.
    with (
        contextlib.suppress(Exception),
        nn.intercept_methods(trace.intercept),
        sown_losses.record_sow_calls() as trace.sow_calls,
    ):
        jax.eval_shape(jax.vmap(initialize, axis_name=layers.BATCH_AXIS), inputs)
    return trace


def _check_needs_no_flag(module: nn.Module, input_shape: tuple[int, ...], trace: _Trace) -> None:
    """Raise if `module`, which has no known train flag, has layers whose mode something else selects."""
    name = type(module).__name__
    for flag, cls in trace.omitted_flags:
        if trace.layer_modes or not _is_built_in(cls):  # some built-in models take `train` and do not use it
            raise UserError(
                f"{name} never sets `{flag}` of {cls.__name__}, so training and inference would not differ. "
                f"{_FLAG_ADVICE}, and pass it on."
            )
    if not trace.layer_modes:
        return
    _, *parameters = inspect.signature(module.__call__).parameters.values()
    suspects = [
        f"**{parameter.name}" if parameter.kind is parameter.VAR_KEYWORD else parameter.name
        for parameter in parameters
    ]
    for field_name, value in train_flags.get_fields(module).items():
        if isinstance(value, bool):
            changes: dict[str, Any] = {field_name: not value}
            modes = _trace_training(module.clone(**changes), input_shape).layer_modes
            if any(modes.get(path, mode) != mode for path, mode in trace.layer_modes.items()):
                suspects.append(field_name)
    if suspects:
        raise UserError(
            f"{name} has no known train flag for {'/'.join(next(iter(trace.layer_modes)))}, and "
            f"{listing(f'`{suspect}`' for suspect in suspects)} would never be set. {_FLAG_ADVICE}."
        )


def _check_losses(name: str, trace: _Trace) -> None:
    sown_names = {(call.collection, call.name) for call in trace.sow_calls}
    for call in trace.sow_calls:
        sizes = [math.prod(shape) for shape in call.shapes]
        _check_value(name, call.collection, call.name, sizes)
        if sown_losses.is_loss_collection(call.collection) and not call.is_stored:
            raise UserError(
                f"{name} sows {call.name!r} inside a lifted transform that discards the collection "
                f"{call.collection!r}. Add it to the transform's variable_axes."
            )
    for path, sizes in trace.variables.items():
        if path[0] != "params" and (path[0], path[-1]) not in sown_names:
            _check_value(name, path[0], path[-1], jax.tree.leaves(sizes))


def _check_value(module_name: str, collection: str, name: str, sizes: list[int]) -> None:
    if sown_losses.is_loss_collection(collection):
        if any(size != 1 for size in sizes):
            raise UserError(
                f"The loss {name!r} of {module_name} in the collection {collection!r} is not a scalar. "
                "Reduce it with mean or sum."
            )
    elif collection != layers.ACTIVATIONS and any(map(sown_losses.is_named_like_loss, (collection, name))):
        raise UserError(
            f"{module_name} stores {name!r} in the collection {collection!r}, which is not added to the "
            f"training loss. Use self.sow('losses', {name!r}, value) to add it, or else rename it."
        )


def _check_cut_keeps_losses(name: str, full_trace: _Trace, cut_trace: _Trace) -> None:
    """A submodule that the cut removes entirely takes its losses with it, which is no error."""
    kept = {(call.collection, call.module_path, call.name) for call in cut_trace.sow_calls}
    for call in full_trace.sow_calls:
        is_dropped = (call.collection, call.module_path, call.name) not in kept
        is_loss = sown_losses.is_loss_collection(call.collection)
        if is_loss and is_dropped and call.module_path in cut_trace.module_paths:
            raise UserError(
                f"{name} sows the loss {call.name!r} after the tap at which it is cut (transfer.layer), so "
                "it would not be computed. Sow it before that tap, or remove it."
            )
