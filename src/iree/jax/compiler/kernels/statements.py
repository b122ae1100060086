"""A kernel's variables, memory and control flow."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import builder, float8, nodes, shuffles, values
from iree.jax.compiler.kernels.nodes import Block, Buffer, Kernel, Statement, Var
from iree.jax.compiler.kernels.values import BOOL, Complex, Lanes, Number, Value, constant, like

# Stored as integers, bfloat16 needs no ml_dtypes at load and no conversion routine in the module.
BFLOAT16_BITS = np.dtype(np.uint16)
_CACHE_LINE = 64
_WORD = np.dtype(np.uint32)
_HAS_VECTORS = Value(nodes.HAS_VECTORS, BOOL)


class Variable:
    """A number that loops and branches can change. A Python int makes an index."""

    def __init__(self, value: Number) -> None:
        if isinstance(value, int):
            value = constant(value, BOOL if isinstance(value, bool) else values.INDEX)
        self._value = value
        builder.current().variables.append(self)

    @property
    def value(self) -> Number:
        return self._value

    @value.setter
    def value(self, new: Number) -> None:
        self._value = like(self._value, new)


@dataclass(frozen=True)
class Array:
    """A row-major array in memory. A complex one has two `planes`. Indices are not checked.

    Its elements are read and written as `dtype`, whichever dtype the planes store. With an
    `encoding`, they store the bits of 8-bit floats.
    """

    planes: tuple[Buffer, ...]
    dtype: np.dtype[Any]
    shape: tuple[Number, ...]
    offset: Number = 0
    encoding: float8.Format | None = None

    @property
    def is_complex(self) -> bool:
        return len(self.planes) == 2

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.planes[0].dtype)

    @property
    def per_cache_line(self) -> int:
        return _CACHE_LINE // self.stored_dtype.itemsize

    def __getitem__(self, index: Any) -> Number:
        """An element, or with fewer indices than axes, the array that remains."""
        position, rest = self._locate(index)
        if rest:
            return dataclasses.replace(self, shape=rest, offset=position)
        parts = [self._decoded(self._load(plane, position)) for plane in self.planes]
        return Complex(*parts) if self.is_complex else parts[0]

    def __setitem__(self, index: Any, number: Number) -> None:
        """Stores an element, or a vector of them. A number for bfloat16 must be rounded already."""
        position, _ = self._locate(index)
        for plane, name in zip(self.planes, ("real", "imag"), strict=False):
            part = self._encoded(values.filled(getattr(number, name), self.dtype, position.lanes))
            if isinstance(position, Lanes) and position.step == 1:
                _add("store", [constant(position.start), part], (plane,))
            elif position.lanes == 1:
                _add("store", [position, part], (plane,))
            else:
                for lane in range(position.lanes):
                    _add(
                        "store", [_in_lane(position, lane), shuffles.part(part, lane, 1)], (plane,)
                    )

    def load(self, position: Number, mask: Value | None) -> Value:
        """Real elements of a flat array. Lanes outside the mask are not read, and give zero."""
        if mask is None or getattr(position, "lanes", 1) == 1:
            return self[position,]  # type: ignore[no-any-return]
        opcode, place = _masked("load", self._locate((position,))[0])
        dtype, lanes = self.stored_dtype, mask.lanes
        loaded: Value = self._decoded(
            values.define(opcode, [place, mask], dtype, lanes, buffers=self.planes)
        )
        return loaded

    def store(self, position: Number, value: Value, mask: Value | None) -> None:
        """Writes the lanes of the mask, or all, into a flat array."""
        if mask is None:
            self[position,] = value
            return
        opcode, place = _masked("store", self._locate((position,))[0])
        encoded = self._encoded(values.filled(value, self.dtype, mask.lanes))
        _add(opcode, [place, mask, encoded], self.planes)

    def prefetch(self, *index: Number, cache_level: int = 2) -> None:
        """Asks for an element to be brought near. One that does not exist does no harm."""
        _add("prefetch", [self._locate(index)[0]], self.planes[:1], cache_level)

    def reshape(self, *shape: Number) -> "Array":
        return dataclasses.replace(self, shape=shape)

    def zero(self, lanes: int = 1) -> Number:
        zero = values.filled(0, self.dtype, lanes)
        return Complex(zero, zero) if self.is_complex else zero

    def _locate(self, index: Any) -> tuple[Any, tuple[Number, ...]]:
        indices = index if isinstance(index, tuple) else (index,)
        position = values.extent(self.offset)
        for axis, step in enumerate(indices):
            position += step * math.prod(self.shape[axis + 1 :])
        is_vector = isinstance(position, Lanes) and position.lanes > 1
        found = position if is_vector else constant(getattr(position, "start", position))
        return found, self.shape[len(indices) :]

    def _load(self, plane: Buffer, position: Any) -> Value:
        def load(start: Number, lanes: int) -> Value:
            return values.define("load", [constant(start)], dtype, lanes, buffers=(plane,))

        dtype, lanes, step = self.stored_dtype, position.lanes, getattr(position, "step", None)
        if lanes == 1 or (isinstance(step, int) and step == 1):
            return load(getattr(position, "start", position), lanes)
        if isinstance(step, int) and 0 < abs(step) <= choices.LONGEST_PICKED_STEP:
            # LLVM takes a load of an odd length apart, so the last vector overlaps the one before.
            lowest, span = min((lanes - 1) * step, 0), (lanes - 1) * abs(step) + 1
            firsts = [*range(0, span - lanes, lanes), span - lanes]
            vectors = (load(position.start + (lowest + first), lanes) for first in firsts)
            read = [first + lane for first in firsts for lane in range(lanes)]
            picked = [read.index(lane * step - lowest) for lane in range(lanes)]
            return shuffles.shuffled(functools.reduce(shuffles.joined, vectors), picked)
        if step is not None:
            return shuffles.gathered(
                [load(position.start + lane * step, 1) for lane in range(lanes)]
            )
        return values.define("gather", [position], dtype, lanes, buffers=(plane,))

    def _decoded(self, stored: Value) -> Number:
        if self.encoding:
            return self.encoding.decoded(stored)
        if stored.dtype == BFLOAT16_BITS and self.dtype == np.float32:
            return values.bitcast(values.convert(stored, _WORD) * 2**16, self.dtype)
        return values.convert(stored, self.dtype)

    def _encoded(self, value: Value) -> Number:
        if self.encoding:
            return self.encoding.encoded(value)
        if self.stored_dtype == BFLOAT16_BITS and self.dtype == np.float32:
            value = values.bitcast(value, _WORD) // 2**16
        return values.convert(value, self.stored_dtype)


def _masked(access: str, position: Lanes | Value) -> tuple[str, Value]:
    """The opcode of an access under a mask, and its first place or else all its places."""
    if isinstance(position, Lanes) and isinstance(position.step, int) and position.step == 1:
        return f"masked_{access}", constant(position.start)
    return {"load": "masked_gather", "store": "masked_scatter"}[access], values.listed(position)


def _in_lane(position: Lanes | Value, lane: int) -> Value:
    if isinstance(position, Lanes):
        return constant(position.start + lane * position.step)
    return shuffles.part(position, lane, 1)


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def next_binding(dtype: np.dtype[Any], length: Number) -> Buffer:
    """The memory of the kernel's next operand or result."""
    extent = constant(length).var if values.is_symbolic(length) else int(length)
    return builder.current().new_buffer(values.name_of(stored_dtype(dtype)), extent)


def workgroup() -> Value:
    return Value(nodes.WORKGROUP, values.INDEX)


def thread() -> Value:
    """On a GPU, the thread's number among those that run the workgroup together."""
    return values.define("thread", [], values.INDEX)


def barrier() -> None:
    """Waits for all those threads, and for what they have stored in shared memory."""
    _add("barrier", [], ())


def call(
    kernel: Kernel, workgroup: Value, sizes: Sequence[Number], arrays: Sequence[Array]
) -> None:
    """Runs one workgroup of another kernel."""
    given = map(constant, (workgroup, *sizes, *(array.offset for array in arrays)))
    _add("call", list(given), tuple(array.planes[0] for array in arrays), kernel)


def _add(
    opcode: str, operands: Sequence[Value], buffers: tuple[Buffer, ...], detail: int | Kernel = 0
) -> None:
    given = tuple(operand.var for operand in operands)
    builder.current().statements.append(Statement(opcode, (), given, buffers, detail))


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """Ends the variables that are made inside it."""
    variables = builder.current().variables
    count = len(variables)
    yield
    del variables[count:]


@contextlib.contextmanager
def loop(
    start: Number, stop: Number, step: Number = 1, *, reverse: bool = False
) -> Iterator[Number]:
    """`for index in range(start, stop, step)`, or with `reverse`, from `stop - 1` down."""
    bounds = [constant(bound).var for bound in (start, stop, step)]
    index, state = Value(builder.current().new_var(nodes.INDEX), values.INDEX), _State()
    with state.block((index.var, *state.rename())):
        yield start + stop - 1 - index if reverse else index
    state.close("for", (*bounds, *state.before))


@contextlib.contextmanager
def loops(shape: Sequence[Number]) -> Iterator[list[Number]]:
    """Nested loops over every index of a shape."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(loop(0, size)) for size in shape]


@contextlib.contextmanager
def while_(condition: Callable[[], Value]) -> Iterator[None]:
    state = _State()
    with state.block(state.rename()) as results:
        results.append(condition().var)
    with state.block(state.rename()):
        yield
    state.close("while", state.before)


@contextlib.contextmanager
def when(condition: Value) -> Iterator[None]:
    state = _State()
    with state.block(()):
        yield
    state.blocks.append(Block((), (), state.before))
    state.close("if", (condition.var,))


def each(start: Number, stop: Number, widths: Sequence[int] = (32, 8)) -> Iterator[Lanes]:
    """Covers a range with the widest vectors that fit. The loop's body is traced for each width."""
    for width in widths:
        whole = values.maximum(stop - start, 0) // width * width
        end = start + values.where(_HAS_VECTORS, whole, 0)
        with loop(start, end, width) as index:
            yield Lanes(index, width)
        start = end
    with loop(start, stop) as index:
        yield Lanes(index, 1)


def total(start: Number, stop: Number, zero: Number, term: Callable[[Lanes], Number]) -> Number:
    """The sum of `term` over a range, for a scalar `zero` of its type."""
    result, width = Variable(zero), 16
    end = start + values.where(_HAS_VECTORS, values.maximum(stop - start, 0) // width * width, 0)
    with when(_HAS_VECTORS):
        lanes = Variable(_map_parts(lambda part: values.filled(0, part.dtype, width), zero))
        with loop(start, end, width) as index:
            lanes.value += term(Lanes(index, width))
        result.value = _map_parts(_sum_lanes, lanes.value)
    with loop(end, stop) as index:
        result.value += term(Lanes(index, 1))
    return result.value


def _sum_lanes(vector: Value) -> Value:
    return values.define("sum_lanes", [vector], vector.dtype)


def _map_parts(function: Callable[[Value], Value], number: Number) -> Number:
    if isinstance(number, Complex):
        return Complex(function(number.real), function(number.imag))
    return function(number)


class _State:
    """Threads the variables in scope through one loop or branch, as its arguments and results."""

    def __init__(self) -> None:
        self._builder = builder.current()
        self._variables = list(self._builder.variables)
        self.before = self._now()
        self.blocks: list[Block] = []

    def rename(self) -> tuple[Var, ...]:
        def fresh(old: Value) -> Value:
            return Value(self._builder.new_var(old.var.dtype, old.lanes), old.dtype)

        for variable in self._variables:
            variable.value = _map_parts(fresh, variable.value)
        return self._now()

    @contextlib.contextmanager
    def block(self, arguments: tuple[Var, ...]) -> Iterator[list[Var]]:
        """Gives a list for the results that come before the variables."""
        results: list[Var] = []
        with self._builder.nested() as statements, scope():
            yield results
        self.blocks.append(Block(arguments, tuple(statements), (*results, *self._now())))

    def close(self, opcode: str, operands: tuple[Var, ...]) -> None:
        statement = Statement(opcode, self.rename(), operands, blocks=tuple(self.blocks))
        self._builder.statements.append(statement)

    def _now(self) -> tuple[Var, ...]:
        numbers = [variable.value for variable in self._variables]
        parts = (p for n in numbers for p in ((n.real, n.imag) if isinstance(n, Complex) else (n,)))
        return tuple(part.var for part in parts)
