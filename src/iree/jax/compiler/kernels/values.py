"""The numbers in a kernel: scalars, vectors, and complex pairs of either."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Polynomial
from iree.jax.compiler.kernels import builder, nodes
from iree.jax.compiler.kernels.nodes import Buffer, Detail, Statement, Var

# A Value, a Complex or a Python number.
Number = Any

INDEX = None
BOOL = np.dtype(bool)

_COMPARISONS = ("less", "less_equal", "equal", "unordered")
_IDENTITIES = {("add", 0), ("subtract", 0), ("multiply", 1), ("divide", 1)}


def _operator(opcode: str, swapped: bool = False) -> Any:
    def method(self: "Value", other: Number) -> Number:
        if isinstance(other, Complex | Lanes):
            return NotImplemented
        # Most arithmetic on indices is of this kind, and all that comes after is faster without it.
        is_number = self.dtype is INDEX and type(other) is int and not swapped
        if is_number and (opcode, other) in _IDENTITIES:
            return self
        return _binary(opcode, other, self) if swapped else _binary(opcode, self, other)

    return method


@dataclass(eq=False, slots=True)
class Value:
    """An SSA value of a real `dtype`, or an index. Python numbers take on its type."""

    var: Var
    dtype: np.dtype[Any] | None

    @property
    def lanes(self) -> int:
        return self.var.lanes

    @property
    def is_float(self) -> bool:
        return self.dtype is not INDEX and self.dtype.kind not in "biu"

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = _operator("xor")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __floordiv__, __rfloordiv__ = __truediv__, __rtruediv__
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __eq__ = _operator("equal")
    # NumPy's scalars must leave arithmetic to this class.
    __array_ufunc__ = None

    def __ne__(self, other: Number) -> Number:
        return ~(self == other)

    def __invert__(self) -> Number:
        return _binary("equal", self, False)

    def __neg__(self) -> Number:
        return apply("negate", self) if self.is_float else 0 - self

    def __abs__(self) -> "Value":
        return apply("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("A kernel's value is not known while tracing. Use `when` or `where`.")

    @property
    def real(self) -> "Value":
        return self

    @property
    def imag(self) -> Number:
        return like(self, 0)

    def conjugate(self) -> "Value":
        return self


@dataclass(frozen=True, eq=False)
class Lanes:
    """As an index, evenly spaced elements, which are read and written as a vector.

    `start` is known to be a multiple of `alignment`.
    """

    start: Number
    lanes: int
    alignment: int = 1
    step: Any = 1

    @classmethod
    def of(cls, start: Number, lanes: int, alignment: int = 1) -> Number:
        return cls(start, lanes, alignment) if lanes > 1 else start

    def __add__(self, other: Number) -> Number:
        if isinstance(other, Lanes) or getattr(other, "lanes", 1) > 1:
            return listed(self) + listed(other)
        known = polynomials.divisor(other) if isinstance(other, int | Polynomial) else 1
        return Lanes(self.start + other, self.lanes, math.gcd(self.alignment, known), self.step)

    def __mul__(self, factor: Any) -> "Lanes":
        return Lanes(self.start * factor, self.lanes, self.alignment, self.step * factor)

    __radd__ = __add__


def listed(index: Number) -> Number:
    """An index in which `Lanes` are a vector, for arithmetic of any kind."""
    if not isinstance(index, Lanes):
        return index
    return counting(index.lanes, INDEX) * index.step + index.start


@dataclass(frozen=True, eq=False)
class Complex:
    real: Number
    imag: Number

    __array_ufunc__ = None

    def __add__(self, other: Number) -> "Complex":
        return Complex(
            self.real + other.real, self.imag + other.imag if _is_complex(other) else self.imag
        )

    def __mul__(self, other: Number) -> "Complex":
        if not _is_complex(other):
            return Complex(self.real * other, self.imag * other)
        return Complex(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )

    def __truediv__(self, other: Number) -> Number:
        if not _is_complex(other):
            return Complex(self.real / other, self.imag / other)
        scale = size(other)
        unit = other / scale
        return self / scale * unit.conjugate() / squared(unit)

    def __rtruediv__(self, other: Number) -> Number:
        return Complex(like(self.real, other), like(self.real, 0)) / self

    def __neg__(self) -> "Complex":
        return Complex(-self.real, -self.imag)

    def __sub__(self, other: Number) -> Number:
        return self + -other

    def __rsub__(self, other: Number) -> Number:
        return -self + other

    def __abs__(self) -> Number:
        return hypot(self.real, self.imag)

    def __eq__(self, other: Number) -> Number:
        return (self.real == other.real) & (self.imag == other.imag)

    def __ne__(self, other: Number) -> Number:
        return ~(self == other)

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    __radd__, __rmul__ = __add__, __mul__


@functools.cache
def name_of(dtype: np.dtype[Any] | None) -> str:
    return nodes.INDEX if dtype is INDEX else dtype.name


def define(
    opcode: str,
    operands: Sequence[Value],
    dtype: np.dtype[Any] | None,
    lanes: int = 1,
    *,
    buffers: tuple[Buffer, ...] = (),
    detail: Detail = 0,
) -> Value:
    """Adds a statement with one result."""
    kernel = builder.current()
    result = kernel.new_var(name_of(dtype), lanes)
    given = tuple([operand.var for operand in operands])
    kernel.statements.append(Statement(opcode, (result,), given, buffers, detail))
    return Value(result, dtype)


def is_symbolic(number: Number) -> bool:
    """Whether it is a size that only a call decides: JAX's, or one that the host computes."""
    return not isinstance(number, Value | Complex | int | float | complex | np.generic | np.ndarray)


def constant(number: Number, dtype: np.dtype[Any] | None = INDEX) -> Value:
    """A Python number or a symbolic size as a value. A value stays as it is."""
    if isinstance(number, Value):
        return number
    if isinstance(number, Polynomial):
        return _derived(number)
    if is_symbolic(number):
        return Value(builder.current().size(number), INDEX)
    if dtype is not INDEX and dtype.kind not in "biu":
        number = np.array(number, dtype).view(f"u{dtype.itemsize}")
    return Value(builder.current().constant(name_of(dtype), int(number)), dtype)


def argument(number: int) -> Value:
    """An index that the launch passes, so that launches with other numbers share the kernel."""
    return Value(builder.current().size(number), INDEX)


def known_float(x: Value) -> float | None:
    """Its number, if it is a constant."""
    bits, dtype = builder.current().bits_of(x.var), np.dtype(x.dtype)
    return None if bits is None else float(np.array(bits, f"u{dtype.itemsize}").view(dtype))


def _derived(size: Polynomial) -> Value:
    """Computes a polynomial size in the kernel's prologue.

    A kernel is given only the atoms, which are fewer than the sizes that are made of them.
    """
    kernel = builder.current()
    if size not in kernel.derived:
        with kernel.nested(kernel.prologue):
            found = size.evaluate(
                lambda atom: Value(kernel.size(polynomials.of(atom)), INDEX),
                lambda name, a, b: a + b if name == "add" else a * b,
            )
        kernel.derived[size] = found.var
    return Value(kernel.derived[size], INDEX)


def counting(lanes: int, dtype: np.dtype[Any] | None) -> Value:
    """A vector of integers from 0 up."""
    return define("constant", [], dtype, lanes, detail=tuple(range(lanes)))


def filled(number: Number, dtype: np.dtype[Any] | None, lanes: int) -> Value:
    """`number` in each lane, unless it is a vector already."""
    return _widen(constant(number, dtype), lanes)


def extent(size: Number) -> Number:
    """An array's size, for a kernel's arithmetic."""
    return constant(size) if is_symbolic(size) else size


def like(model: Number, number: Number) -> Number:
    """`number` with the type of `model`: as complex, and with as many lanes."""
    if isinstance(model, Complex):
        return Complex(like(model.real, number.real), like(model.imag, number.imag))
    return filled(number, model.dtype, model.lanes)


def apply(opcode: str, *operands: Value) -> Value:
    """An operation whose operands have one type. So has its result, unless it compares."""
    lanes = max(operand.lanes for operand in operands)
    dtype = BOOL if opcode in _COMPARISONS else operands[0].dtype
    return define(opcode, [_widen(operand, lanes) for operand in operands], dtype, lanes)


def convert(value: Value, dtype: np.dtype[Any] | None) -> Number:
    """The same number in another type. An index converts only to and from integers."""
    if dtype is not INDEX and dtype == BOOL:
        return value != 0
    return _cast("convert", value, dtype)


def bitcast(value: Value, dtype: np.dtype[Any]) -> Value:
    return _cast("bitcast", value, dtype)


def reinterpreted(vector: Value, dtype: np.dtype[Any]) -> Value:
    """The same bits, in lanes of another width."""
    lanes = vector.lanes * np.dtype(vector.dtype).itemsize // dtype.itemsize
    return define("reinterpret", [vector], dtype, lanes)


def intrinsic(name: str, model: Value, *operands: Value) -> Value:
    """Calls an intrinsic of LLVM, whose result has the type of `model`."""
    return define("intrinsic", operands, model.dtype, model.lanes, detail=name)


def _cast(opcode: str, value: Value, dtype: np.dtype[Any] | None) -> Value:
    name = name_of(dtype)
    if name.removeprefix("u") == value.var.dtype.removeprefix("u"):
        return Value(value.var._replace(dtype=name), dtype)
    return define(opcode, [value], dtype, value.lanes)


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    """`a * b + c`, in one instruction if the target has one."""
    return apply("multiply_add", a, b, c) if c.lanes > 1 and c.is_float else a * b + c


def as_index(value: Value) -> Value:
    return _cast("convert", value, INDEX)


def where(condition: Value, then: Number, otherwise: Number) -> Number:
    if _is_complex(then) or _is_complex(otherwise):
        real = where(condition, then.real, otherwise.real)
        return Complex(real, where(condition, like(real, then.imag), otherwise.imag))
    a, b = (_widen(x, condition.lanes) for x in _unify(then, otherwise))
    return define("select", [condition, a, b], a.dtype, a.lanes)


def minimum(a: Number, b: Number) -> Value:
    return _binary("minimum", a, b)


def maximum(a: Number, b: Number) -> Value:
    a, b = _unify(a, b)
    if a.var.dtype != "float16":
        return apply("maximum", a, b)
    # IREE would widen this one operation itself, and fails to for vectors.
    wide = apply("maximum", *(convert(x, np.dtype(np.float32)) for x in (a, b)))
    return _cast("convert", wide, a.dtype)


def sqrt(x: Value) -> Value:
    return apply("sqrt", x)


def squared(x: Number) -> Number:
    """The square of the absolute value."""
    return x.real * x.real + x.imag * x.imag if _is_complex(x) else x * x


def size(x: Number) -> Number:
    """A cheap absolute value, within a factor of 1.5."""
    return abs(x.real) + abs(x.imag) if _is_complex(x) else abs(x)


def hypot(a: Value, b: Value) -> Number:
    large, small = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
    return where(small == 0, large, large * sqrt(1 + squared(small / large)))


def with_sign(magnitude: Number, sign: Value) -> Number:
    return where(sign < 0, -magnitude, magnitude)


def _is_complex(x: Number) -> bool:
    return isinstance(x, Complex | complex)


def _binary(opcode: str, left: Number, right: Number) -> Value:
    return apply(opcode, *_unify(left, right))


def _unify(left: Number, right: Number) -> tuple[Value, Value]:
    dtype = next((x.dtype for x in (left, right) if isinstance(x, Value)), INDEX)
    a, b = constant(left, dtype), constant(right, dtype)
    return _widen(a, b.lanes), _widen(b, a.lanes)


def _widen(value: Value, lanes: int) -> Value:
    return value if value.lanes >= lanes else define("broadcast", [value], value.dtype, lanes)
