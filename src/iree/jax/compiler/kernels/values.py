"""The numbers in a kernel: scalars, vectors, and complex pairs of either."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from iree.jax.compiler import ops
from iree.jax.compiler.kernels import writer

# A Value, a Complex or a Python number.
Number = Any

INDEX = None
BOOL = np.dtype(bool)

# For floats, signed and unsigned integers.
_ARITHMETIC = {
    "+": ("addf", "addi", "addi"),
    "-": ("subf", "subi", "subi"),
    "*": ("mulf", "muli", "muli"),
    "/": ("divf", "divsi", "divui"),
    "%": ("remf", "remsi", "remui"),
    "&": (None, "andi", "andi"),
    "|": (None, "ori", "ori"),
    "^": (None, "xori", "xori"),
    "min": ("minimumf", "minsi", "minui"),
    "max": ("maximumf", "maxsi", "maxui"),
    "<": ("cmpf olt,", "cmpi slt,", "cmpi ult,"),
    "<=": ("cmpf ole,", "cmpi sle,", "cmpi ule,"),
    "==": ("cmpf oeq,", "cmpi eq,", "cmpi eq,"),
}


def _operator(symbol: str, swapped: bool = False) -> Any:
    def method(self: "Value", other: Number) -> Number:
        if isinstance(other, Complex):
            return NotImplemented
        return _binary(symbol, other, self) if swapped else _binary(symbol, self, other)

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """An SSA value of a real `dtype`, or an index. Python numbers take on its type."""

    name: str
    dtype: np.dtype[Any] | None
    lanes: int = 1

    @property
    def type(self) -> str:
        element = "index" if self.dtype is INDEX else ops.element_type(self.dtype).removeprefix("u")
        return element if self.lanes == 1 else f"vector<{self.lanes}x{element}>"

    @property
    def is_float(self) -> bool:
        return self.dtype is not INDEX and self.dtype.kind not in "biu"

    __add__ = __radd__ = _operator("+")
    __mul__ = __rmul__ = _operator("*")
    __and__ = __rand__ = _operator("&")
    __or__ = __ror__ = _operator("|")
    __xor__ = _operator("^")
    __sub__, __rsub__ = _operator("-"), _operator("-", swapped=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", swapped=True)
    __floordiv__, __rfloordiv__ = __truediv__, __rtruediv__
    __mod__ = _operator("%")
    __lt__, __gt__ = _operator("<"), _operator("<", swapped=True)
    __le__, __ge__ = _operator("<="), _operator("<=", swapped=True)
    __eq__ = _operator("==")
    # NumPy's scalars must leave arithmetic to this class.
    __array_ufunc__ = None

    def __ne__(self, other: Number) -> Number:
        return ~(self == other)

    def __invert__(self) -> Number:
        return _binary("==", self, False)

    def __neg__(self) -> Number:
        return apply("arith.negf", self) if self.is_float else 0 - self

    def __abs__(self) -> "Value":
        return apply("math.absf", self)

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


def define(operation: str, dtype: np.dtype[Any] | None, lanes: int = 1) -> Value:
    return Value(writer.current().define(operation), dtype, lanes)


def is_symbolic(number: Number) -> bool:
    """Whether it is a size that only a call decides: JAX's, or one that the host computes."""
    return not isinstance(number, Value | Complex | int | float | complex | np.generic | np.ndarray)


def constant(number: Number, dtype: np.dtype[Any] | None = INDEX) -> Value:
    """A Python number or a symbolic size as a value. A value stays as it is."""
    if isinstance(number, Value):
        return number
    if is_symbolic(number):
        sizes = writer.current().sizes
        sizes += [number] * (number not in sizes)
        return Value(writer.size_name(sizes.index(number)), INDEX)
    model = Value("", dtype)
    if model.is_float:
        text = hex(int(np.array(number, dtype).view(f"u{np.dtype(dtype).itemsize}")))
    else:
        text = str(int(number))
    return define(f"arith.constant {text} : {model.type}", dtype)


def extent(size: Number) -> Number:
    """An array's size, for a kernel's arithmetic."""
    return constant(size) if is_symbolic(size) else size


def like(model: Number, number: Number) -> Number:
    """`number` with the type of `model`: as complex, and with as many lanes."""
    if isinstance(model, Complex):
        return Complex(like(model.real, number.real), like(model.imag, number.imag))
    return _widen(constant(number, model.dtype), model.lanes)


def apply(operation: str, *operands: Value) -> Value:
    """An operation whose operands and result have one type."""
    lanes = max(operand.lanes for operand in operands)
    wide = [_widen(operand, lanes) for operand in operands]
    names = ", ".join(operand.name for operand in wide)
    return define(f"{operation} {names} : {wide[0].type}", wide[0].dtype, lanes)


def cast(operation: str, value: Value, dtype: np.dtype[Any] | None) -> Value:
    target = Value("", dtype, value.lanes).type
    if target == value.type:
        return Value(value.name, dtype, value.lanes)
    return define(f"arith.{operation} {value.name} : {value.type} to {target}", dtype, value.lanes)


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    """`a * b + c`, in one instruction if the target has one."""
    return apply("vector.fma", a, b, c) if c.lanes > 1 else a * b + c


def gathered(scalars: Sequence[Value]) -> Value:
    vector = Value("", scalars[0].dtype, len(scalars))
    names = ", ".join(scalar.name for scalar in scalars)
    return define(f"vector.from_elements {names} : {vector.type}", vector.dtype, vector.lanes)


def part(vector: Value, start: int, count: int) -> Value:
    """Some adjacent lanes."""
    if count == 1:
        scalar = Value("", vector.dtype).type
        text = f"vector.extract {vector.name}[{start}] : {scalar} from {vector.type}"
    else:
        picked = list(range(start, start + count))
        text = (
            f"vector.shuffle {vector.name}, {vector.name} {picked} : {vector.type}, {vector.type}"
        )
    return define(text, vector.dtype, count)


def as_index(value: Value) -> Value:
    return cast("index_cast", value, INDEX)


def where(condition: Value, then: Number, otherwise: Number) -> Number:
    if _is_complex(then) or _is_complex(otherwise):
        real = where(condition, then.real, otherwise.real)
        return Complex(real, where(condition, like(real, then.imag), otherwise.imag))
    a, b = (_widen(x, condition.lanes) for x in _unify(then, otherwise))
    types = a.type if condition.lanes == 1 else f"{condition.type}, {a.type}"
    return define(f"arith.select {condition.name}, {a.name}, {b.name} : {types}", a.dtype, a.lanes)


def minimum(a: Number, b: Number) -> Value:
    return _binary("min", a, b)


def maximum(a: Number, b: Number) -> Value:
    return _binary("max", a, b)


def sqrt(x: Value) -> Value:
    return apply("math.sqrt", x)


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


def _binary(symbol: str, left: Number, right: Number) -> Value:
    a, b = _unify(left, right)
    is_unsigned = a.dtype is not INDEX and a.dtype.kind in "bu"
    operation = _ARITHMETIC[symbol][0 if a.is_float else 1 + is_unsigned]
    dtype = BOOL if symbol in ("<", "<=", "==") else a.dtype
    return define(f"arith.{operation} {a.name}, {b.name} : {a.type}", dtype, a.lanes)


def _unify(left: Number, right: Number) -> tuple[Value, Value]:
    dtype = next((x.dtype for x in (left, right) if isinstance(x, Value)), INDEX)
    a, b = constant(left, dtype), constant(right, dtype)
    return _widen(a, b.lanes), _widen(b, a.lanes)


def _widen(value: Value, lanes: int) -> Value:
    if value.lanes >= lanes:
        return value
    wide = Value("", value.dtype, lanes).type
    return define(f"vector.broadcast {value.name} : {value.type} to {wide}", value.dtype, lanes)
