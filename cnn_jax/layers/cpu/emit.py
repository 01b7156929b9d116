"""The little language in which the kernels are written.

A kernel is a Python function that is run once, as `jax.jit` runs one. Arithmetic on a `Value` writes a line
of LLVM's IR. `for i in loop(n)` writes a loop, and Python's own loops unroll. Shapes are constants.
"""

import contextlib
import math
import struct
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

_function = threading.local()

_INSTRUCTIONS = {  # for indices, and for vectors
    "+": ("add nsw", "fadd contract"),
    "-": ("sub nsw", "fsub contract"),
    "*": ("mul nsw", "fmul contract"),
    "//": ("udiv", None),
    "%": ("urem", None),
    "&": ("and", None),
    "<": ("icmp ult", None),  # unsigned, so that `i < n` is false for a negative i too
}


def _operator(symbol: str, reflected: bool = False) -> Any:
    def method(self: "Value", other: "Value | float") -> "Value":
        instruction = _INSTRUCTIONS[symbol]["float" in self.type]
        left, right = (self.like(other), self) if reflected else (self, self.like(other))
        return _assign("i1" if symbol == "<" else self.type, f"{instruction} {left}, {right.name}")

    return method


@dataclass(frozen=True)
class Value:
    """An index, a truth value, an address, or a vector of float32."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: "Value | float") -> "Value":
        if isinstance(other, Value):
            return other
        if "float" not in self.type:
            return Value(self.type, str(int(other)))
        (rounded,) = struct.unpack("f", struct.pack("f", other))
        return Value(self.type, f"splat (float 0x{struct.pack('>d', rounded).hex()})")

    __add__ = __radd__ = _operator("+")
    __mul__ = __rmul__ = _operator("*")
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __floordiv__, __mod__ = _operator("//"), _operator("%")
    __and__ = __rand__ = _operator("&")
    __lt__ = _operator("<")

    def equals(self, number: float) -> "Value":
        return _assign(self.type.replace("float", "i1"), f"fcmp oeq {self}, {self.like(number).name}")

    def repeat(self, width: int) -> "Value":
        """The first value, `width` times."""
        return _assign(f"<{width} x float>", f"shufflevector {self}, {self}, <{width} x i32> zeroinitializer")

    def total(self) -> "Value":
        """The sum, as a vector of one."""
        width = self.type[1:].split()[0]
        total = _assign(
            "float", f"call reassoc float @llvm.vector.reduce.fadd.v{width}f32(float -0.0, {self})"
        )
        return _assign("<1 x float>", f"bitcast {total} to <1 x float>")

    def inverse_root(self) -> "Value":
        """Of a vector of one."""
        root = _assign(self.type, f"call {self.type} @llvm.sqrt.v1f32({self})")
        return _assign(self.type, f"fdiv {self.like(1)}, {root.name}")


Index: TypeAlias = Value | int
_INDEX = Value("i64", "")


def constant(number: float, width: int) -> Value:
    return Value(f"<{width} x float>", "").like(number)


def select(condition: Value, chosen: Value, other: Value | float) -> Value:
    return _assign(chosen.type, f"select {condition}, {chosen}, {chosen.like(other)}")


def at_most(index: Index, limit: int) -> Index:
    return select(index < limit, index, limit) if isinstance(index, Value) else min(index, limit)


def unravel(index: Index, shape: Sequence[int]) -> list[Index]:
    """As `numpy.unravel_index`, but the first result may run past its side."""
    first, *rest = (index // math.prod(shape[i + 1 :]) for i in range(len(shape)))
    return [first, *(place % side for place, side in zip(rest, shape[1:], strict=True))]


class Register:
    """A value that changes in a loop."""

    def __init__(self, initial: Value) -> None:
        self._type, self._slot = initial.type, _name("%slot")
        _function.slots.append(f"{self._slot} = alloca {initial.type}")
        self.value = initial

    @property
    def value(self) -> Value:
        return _assign(self._type, f"load {self._type}, ptr {self._slot}")

    @value.setter
    def value(self, value: Value) -> None:
        _write(f"store {value}, ptr {self._slot}")


@dataclass(frozen=True)
class View:
    """An array of float32 in memory, indexed and sliced as in NumPy. Nothing checks the bounds."""

    address: Value
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def dense(cls, address: Value, shape: Sequence[int]) -> "View":
        return cls(address, tuple(shape), tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))

    def __getitem__(self, key: Any) -> "View":
        keys = key if isinstance(key, tuple) else (key,)
        keys += (slice(None),) * (len(self.shape) - len(keys))
        view, shape, strides = self, [], []
        for key, side, stride in zip(keys, self.shape, self.strides, strict=True):
            if isinstance(key, slice):
                kept = range(side)[key]
                shape.append(len(kept))
                strides.append(stride * kept.step)
                key = kept.start
            view = view.moved(key * stride)
        return View(view.address, tuple(shape), tuple(strides))

    def moved(self, offset: Index) -> "View":
        if offset == 0:
            return self
        moved = _assign("ptr", f"getelementptr float, {self.address}, {_INDEX.like(offset)}")
        return View(moved, self.shape, self.strides)

    def transposed(self) -> "View":
        """With the last two axes swapped."""
        shape, strides = ((*sides[:-2], sides[-1], sides[-2]) for sides in (self.shape, self.strides))
        return View(self.address, shape, strides)

    def at(self, *place: Index) -> "View":
        """The same shape, starting from `place`, which may be negative."""
        return View(self[place].address, self.shape, self.strides)

    def sized(self, *shape: int) -> "View":
        return View(self.address, shape, self.strides)

    def window(
        self, top: Any, left: Any, size: tuple[int, int], outside: "View", wanted: Any = True
    ) -> list[list["View"]]:
        """Pixels of this image. Those past its edge are `outside`, which spares the code a branch."""
        corner, (top, left) = self.at(top, left), map(_INDEX.like, (top, left))
        rows = [(top + i < self.shape[0]) & wanted for i in range(size[0])]
        columns = [left + j < self.shape[1] for j in range(size[1])]

        def pixel(i: int, j: int) -> View:
            address = select(rows[i] & columns[j], corner[i, j].address, outside.address)
            return View(address, self.shape[2:], self.strides[2:])

        return [[pixel(i, j) for j in range(size[1])] for i in range(size[0])]

    def load(self, width: int) -> Value:
        """The first `width` values."""
        return _assign(f"<{width} x float>", f"load <{width} x float>, {self.address}, align 4")

    def repeat(self, width: int) -> Value:
        """The first value, `width` times."""
        return self.load(1).repeat(width)

    def store(self, value: Value) -> None:
        _write(f"store {value}, {self.address}, align 4")

    def prefetch(self) -> None:
        _write(f"call void @llvm.prefetch({self.address}, i32 0, i32 2, i32 1)")


def loop(stop: Index, start: Index = 0) -> Iterator[Index]:
    """The body runs once here, and from `start` up to `stop` in the kernel. It must not `break`."""
    if isinstance(stop, int) and isinstance(start, int) and stop - start <= 1:
        yield from range(start, stop)
        return
    counter = Register(_INDEX.like(start))
    body, end = _name("body"), _name("end")
    _write(f"br {counter.value < stop}, label %{body}, label %{end}\n{body}:")
    yield (index := counter.value)
    counter.value = index + 1
    _write(f"br {counter.value < stop}, label %{body}, label %{end}\n{end}:")


def blocks(total: int, size: int) -> Iterator[tuple[Index, int]]:
    """The start and size of each block: a loop over the whole ones, then what is left."""
    for i in loop(total // size):
        yield i * size, size
    if left := total % size:
        yield total - left, left


def address_in(table: str, index: int) -> Value:
    return _assign("ptr", f"load ptr, {_assign('ptr', f'getelementptr ptr, ptr {table}, i64 {index}')}")


@contextlib.contextmanager
def function_body() -> Iterator[list[str]]:
    """Gives a list that holds, once the block ends, the lines written inside it."""
    lines: list[str] = []
    _function.lines, _function.slots, _function.names = [], [], 0
    yield lines
    lines += _function.slots + _function.lines


def _name(prefix: str) -> str:
    _function.names += 1
    return f"{prefix}{_function.names}"


def _write(line: str) -> None:
    _function.lines.append(line)


def _assign(kind: str, expression: str) -> Value:
    _write(f"{(name := _name('%v'))} = {expression}")
    return Value(kind, name)
