"""Cutting a kernel's work into tasks for the threads."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

from jaxtyping import Array

from cnn_jax.layers.cpu import machine
from cnn_jax.layers.cpu.emit import Index, View, at_most, loop

_TASK_FLOPS = 2_000_000  # less is not worth waking a thread for
_BAND_CHANNELS = 64
_MOST_UNROLLED = 16


class Split(NamedTuple):
    """A task computes one band of the channels, for one part of the batch.

    The bands have one width. So the last may overlap the one before, and computes the same values there.
    """

    parts: int
    bands: int
    width: int

    @classmethod
    def of(cls, channels: int, pieces: int, flops: float, per_thread: int, banded: bool = True) -> "Split":
        """For a batch of so many pieces. Several tasks for each thread even out the threads' luck."""
        width = even_width(channels, _BAND_CHANNELS) if banded else channels
        bands, tasks = math.ceil(channels / width), min(flops / _TASK_FLOPS, per_thread * machine.THREADS)
        return cls(min(math.ceil(tasks / bands), pieces), bands, width)

    @property
    def tasks(self) -> int:
        return self.parts * self.bands

    def part(self, task: Index) -> Index:
        return task // self.bands

    def share(self, task: Index, pieces: int) -> Iterator[Index]:
        """A loop over the task's pieces of the batch."""
        part = self.part(task)
        return loop((part + 1) * pieces // self.parts, start=part * pieces // self.parts)

    def band(self, task: Index, view: View) -> View:
        """The task's channels, which are the last axis."""
        first = at_most(task % self.bands * self.width, view.shape[-1] - self.width)
        return view.moved(first * view.strides[-1]).sized(*view.shape[:-1], self.width)


def add_up(parts: Array) -> Array:
    """Of the tasks' partial results. XLA's own sum over a short first axis is slower."""
    return functools.reduce(operator.add, list(parts)) if len(parts) <= _MOST_UNROLLED else parts.sum(0)


def even_width(channels: int, most: int) -> int:
    """The width, in whole vectors, of the fewest equal blocks that cover the channels."""
    return min(channels, math.ceil(channels / math.ceil(channels / most) / machine.LANES) * machine.LANES)


def divisor(number: int, most: int) -> int:
    """The largest one up to `most`."""
    return max(d for d in range(1, max(most, 1) + 1) if number % d == 0)
