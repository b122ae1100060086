"""A kernel's variables, memory and control flow."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from iree.jax.compiler.kernels import values, writer
from iree.jax.compiler.kernels.values import BOOL, Complex, Number, Value, constant, like
from iree.jax.compiler.kernels.writer import HAS_VECTORS


class Variable:
    """A number that loops and branches can change. A Python int makes an index."""

    def __init__(self, value: Number) -> None:
        if isinstance(value, int):
            value = constant(value, BOOL if isinstance(value, bool) else values.INDEX)
        self._value = value
        writer.current().variables.append(self)

    @property
    def value(self) -> Number:
        return self._value

    @value.setter
    def value(self, new: Number) -> None:
        self._value = like(self._value, new)


@dataclass(frozen=True)
class Lanes:
    """As a last index, `count` adjacent elements, which are read and written as a vector.

    `start` is known to be a multiple of `alignment`.
    """

    start: Number
    count: int
    alignment: int = 1

    def __add__(self, offset: Number) -> "Lanes":
        alignment = math.gcd(self.alignment, offset) if isinstance(offset, int) else 1
        return Lanes(self.start + offset, self.count, alignment)

    __radd__ = __add__


@dataclass(frozen=True)
class Array:
    """A row-major array in memory. A complex one has two `planes`. Indices are not checked."""

    planes: tuple[tuple[str, str], ...]  # The name and type of each memref.
    dtype: np.dtype[Any]  # That of a plane.
    shape: tuple[Number, ...]
    offset: Number = 0

    @property
    def is_complex(self) -> bool:
        return len(self.planes) == 2

    def __getitem__(self, index: Any) -> Number:
        """An element, or with fewer indices than axes, the array that remains."""
        position, lanes, rest = self._locate(index)
        if rest:
            return dataclasses.replace(self, shape=rest, offset=position)
        parts = [
            values.define(self._access("load", plane, position, lanes), self.dtype, lanes)
            for plane in self.planes
        ]
        return Complex(*parts) if self.is_complex else parts[0]

    def __setitem__(self, index: Any, number: Number) -> None:
        position, lanes, _ = self._locate(index)
        model = Value("", self.dtype, lanes)
        for plane, name in zip(self.planes, ("real", "imag"), strict=False):
            part = like(model, getattr(number, name))
            if part.dtype is values.INDEX:
                part = values.cast("index_cast", part, self.dtype)
            writer.current().lines.append(
                self._access(f"store {part.name},", plane, position, lanes)
            )

    def prefetch(self, *index: Number) -> None:
        """Asks for an element to be brought near. One that does not exist does no harm."""
        (name, type_), position = self.planes[0], self._locate(index)[0]
        place = f"{name}[{constant(0).name}, {position.name}]"
        writer.current().lines.append(f"memref.prefetch {place}, read, locality<2>, data : {type_}")

    def reshape(self, *shape: Number) -> "Array":
        return dataclasses.replace(self, shape=shape)

    def zero(self, lanes: int = 1) -> Number:
        zero = like(Value("", self.dtype, lanes), 0)
        return Complex(zero, zero) if self.is_complex else zero

    def _locate(self, index: Any) -> tuple[Value, int, tuple[Number, ...]]:
        indices = index if isinstance(index, tuple) else (index,)
        position, lanes = constant(self.offset), 1
        for axis, step in enumerate(indices):
            if isinstance(step, Lanes):
                step, lanes = step.start, step.count
            position += step * math.prod(self.shape[axis + 1 :])
        return position, lanes, self.shape[len(indices) :]

    def _access(self, verb: str, plane: tuple[str, str], position: Value, lanes: int) -> str:
        text = f"{verb} {plane[0]}[{constant(0).name}, {position.name}] : {plane[1]}"
        return (
            f"memref.{text}"
            if lanes == 1
            else f"vector.{text}, {Value('', self.dtype, lanes).type}"
        )


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def memref_type(dtype: np.dtype[Any], length: int | str) -> str:
    """It has a first axis of one, since IREE resolves an array's offset only as it flattens it."""
    element = Value("", stored_dtype(dtype)).type
    return f"memref<1x{length}x{element}, strided<[{length}, 1], offset: ?>>"


def next_binding(dtype: np.dtype[Any], length: Number) -> tuple[str, str]:
    """The name and the type of the kernel's next operand or result."""
    is_open, listed = values.is_symbolic(length), writer.current().memrefs
    type_ = memref_type(dtype, "?" if is_open else length)
    listed.append(f"{type_}{{{constant(length).name}}}" if is_open else type_)
    return writer.array_name(len(listed) - 1), type_


def workgroup() -> Value:
    return Value(writer.WORKGROUP, values.INDEX)


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """Ends the variables that are made inside it."""
    variables = writer.current().variables
    count = len(variables)
    yield
    del variables[count:]


@contextlib.contextmanager
def loop(start: Number, stop: Number, step: int = 1, *, reverse: bool = False) -> Iterator[Number]:
    """`for index in range(start, stop, step)`, or with `reverse`, from `stop - 1` down."""
    first, end, stride = (constant(bound).name for bound in (start, stop, step))
    index, state = Value(writer.current().new_name(), values.INDEX), _State()
    state.open(f"scf.for {index.name} = {first} to {end} step {stride} iter_args({state.bind()})")
    yield start + stop - 1 - index if reverse else index
    state.close()


@contextlib.contextmanager
def loops(shape: Sequence[Number]) -> Iterator[list[Number]]:
    """Nested loops over every index of a shape."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(loop(0, size)) for size in shape]


@contextlib.contextmanager
def while_(condition: Callable[[], Value]) -> Iterator[None]:
    state, lines = _State(), writer.current().lines
    state.open(f"scf.while ({state.bind()}) : ({state.types})")
    with scope():
        holds = condition()
    lines.append(f"scf.condition({holds.name}) {state.listing(state.now())}\n}} do {{")
    lines.append(f"^bb0({', '.join(f'{v.name}: {v.type}' for v in state.rename())}):")
    yield
    state.close()


@contextlib.contextmanager
def when(condition: Value) -> Iterator[None]:
    state = _State()
    state.open(f"scf.if {condition.name}")
    yield
    state.close(f"}} else {{ scf.yield {state.listing(state.before)} }}")


def each(start: Number, stop: Number, widths: Sequence[int] = (32, 8)) -> Iterator[Lanes]:
    """Covers a range with the widest vectors that fit. The loop's body is traced for each width."""
    for width in widths:
        whole = values.maximum(stop - start, 0) // width * width
        end = start + values.where(Value(HAS_VECTORS, BOOL), whole, 0)
        with loop(start, end, width) as index:
            yield Lanes(index, width)
        start = end
    with loop(start, stop) as index:
        yield Lanes(index, 1)


def cover(start: Number, length: int, width: int) -> Iterator[Lanes]:
    """Covers a range of known length, which starts at a multiple of `width`, with vectors."""
    whole = length - length % width
    if whole == width:
        yield Lanes(start, width, width)
    elif whole:
        with loop(start, start + whole, width) as index:
            yield Lanes(index, width, width)
    if length > whole:
        yield Lanes(start + whole, length - whole, width)


def total(start: Number, stop: Number, zero: Number, term: Callable[[Lanes], Number]) -> Number:
    """The sum of `term` over a range, for a scalar `zero` of its type."""
    result, width = Variable(zero), 16
    end = start + values.where(
        Value(HAS_VECTORS, BOOL), values.maximum(stop - start, 0) // width * width, 0
    )
    with when(Value(HAS_VECTORS, BOOL)):
        lanes = Variable(_map_parts(lambda part: like(Value("", part.dtype, width), 0), zero))
        with loop(start, end, width) as index:
            lanes.value += term(Lanes(index, width))
        result.value = _map_parts(_sum_lanes, lanes.value)
    with loop(end, stop) as index:
        result.value += term(Lanes(index, 1))
    return result.value


def _sum_lanes(vector: Value) -> Value:
    scalar = Value("", vector.dtype).type
    operation = (
        f"vector.reduction <add>, {vector.name} fastmath<reassoc> : {vector.type} into {scalar}"
    )
    return values.define(operation, vector.dtype)


def _map_parts(function: Callable[[Value], Value], number: Number) -> Number:
    if isinstance(number, Complex):
        return Complex(function(number.real), function(number.imag))
    return function(number)


class _State:
    """Threads the variables in scope through one loop or branch, as its arguments and results."""

    def __init__(self) -> None:
        self._writer = writer.current()
        self._variables = list(self._writer.variables)
        self._results = self._writer.new_name()
        self.before = self.now()
        self.types = ", ".join(part.type for part in self.before)

    def now(self) -> list[Value]:
        numbers = [variable.value for variable in self._variables]
        return [p for n in numbers for p in ((n.real, n.imag) if isinstance(n, Complex) else (n,))]

    def listing(self, parts: Sequence[Value]) -> str:
        return f"{', '.join(part.name for part in parts)} : {self.types}" if parts else ""

    def rename(self, names: Iterator[str] | None = None) -> list[Value]:
        source = names or iter(self._writer.new_name, None)
        for variable in self._variables:
            variable.value = _map_parts(
                lambda v: dataclasses.replace(v, name=next(source)), variable.value
            )
        return self.now()

    def bind(self) -> str:
        return ", ".join(
            f"{a.name} = {b.name}" for a, b in zip(self.rename(), self.before, strict=True)
        )

    def open(self, head: str) -> None:
        results = f"{self._results}:{len(self.before)} = " if self.before else ""
        self._writer.lines.append(f"{results}{head} -> ({self.types}) {{")

    def close(self, tail: str = "}") -> None:
        self._writer.lines += [f"scf.yield {self.listing(self.now())}", tail]
        self._writer.variables[:] = self._variables
        self.rename(f"{self._results}#{index}" for index in range(len(self.before)))
