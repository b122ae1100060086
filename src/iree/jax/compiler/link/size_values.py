"""Computes the symbolic sizes that a program uses as numbers.

At static shapes those are Python's integers, which never overflow. JAX would compute them in int32.
Here the host computes them in int64, and fails the call if one does not fit its array's dtype.
"""

import functools
from collections.abc import Mapping
from typing import Any

from iree.compiler import ir

from iree.jax.compiler.ir import ops, size_math, stablehlo
from iree.jax.compiler.ir.ops import Size
from iree.jax.format import checks, sizes

# A custom call that stands for its attribute `size`, which is written as JAX prints it.
SIZE_CALL = "iree_jax.size"
# One without results, which fails the call with its `message` unless its `size` is 0.
REQUIRE_CALL = "iree_jax.require_zero"
# For `naming`: the attribute that says which size an array holds.
HELD_SIZE = "iree_jax.size"
# A float32 holds every integer below this.
_DIGIT = 2**24


def evaluate(text: str, variables: Mapping[str, Any], apply: sizes.Apply) -> Any:
    """The value of a size that a program has computed, however long its text has grown."""
    return sizes.evaluate(sizes.parse(text, longest=len(text)), variables, apply)


def holding(text: str, size: Size, type_: ir.Type) -> ir.Value:
    """An integer array of one element, which is the size of this text."""
    array = size_math.as_array(size, type_)
    array.owner.attributes[HELD_SIZE] = ir.StringAttr.get(text)
    return array


def compute(function: ir.Operation, variables: Mapping[str, Size]) -> None:
    """Computes on the host each size that a `SIZE_CALL` or a `REQUIRE_CALL` stands for.

    `simplify` removes the calls, once they are unused.
    """
    wide = ir.IntegerType.get_signless(64)
    given = {
        name: ops.build("arith.index_cast", wide, ops.index(n)) for name, n in variables.items()
    }
    for call in ops.find_calls(function, REQUIRE_CALL):
        arithmetic = _Int64()
        number = arithmetic.value(evaluate(call.attributes["size"].value, given, arithmetic.apply))
        arithmetic.expect_equal(number, arithmetic.value(0))
        for holds in arithmetic.conditions:
            size_math.require(holds, checks.assertion(call.attributes["message"].value))
        del call.attributes["has_side_effect"]
    arrays = functools.cache(functools.partial(_checked, given))
    for call in ops.find_calls(function, SIZE_CALL):
        text, type_ = call.attributes["size"].value, call.result.type
        if type_.element_type != wide:
            for convert in _conversions_to_floats(call.result):
                high, low = (arrays(f"{x}({text}, {_DIGIT})", type_) for x in ("floordiv", "mod"))
                ops.replace(convert, _as_float(high, low, convert.result.type))
        if ops.is_used(call.result):
            call.result.replace_all_uses_with(arrays(text, type_))


def _checked(variables: Mapping[str, ir.Value], text: str, type_: ir.Type) -> ir.Value:
    arithmetic, element = _Int64(), type_.element_type
    number = arithmetic.value(evaluate(text, variables, arithmetic.apply))
    if element != number.type:
        narrow = ops.build("arith.trunci", element, number)
        arithmetic.expect_equal(ops.build("arith.extsi", number.type, narrow), number)
    message = f"At these sizes, {text} does not fit the int{element.width} that it is needed as."
    for holds in arithmetic.conditions:
        size_math.require(holds, checks.assertion(message))
    return holding(text, ops.build("arith.index_cast", ir.IndexType.get(), number), type_)


def _conversions_to_floats(array: ir.Value) -> list[ir.Operation]:
    """The operations that convert a size to a float, as a mean does with its count.

    For those, the size need not fit an int32.
    """
    found = []
    for convert in (user for user in ops.users(array) if user.name == "stablehlo.convert"):
        if convert.result.type == array.type:
            found += _conversions_to_floats(convert.result)
            ops.replace(convert, array)
        elif isinstance(convert.result.type.element_type, ir.FloatType):
            found.append(convert)
    return found


def _as_float(high: ir.Value, low: ir.Value, type_: ir.Type) -> ir.Value:
    """A size as a float, from two digits of int32, since not every GPU has int64."""
    wide = type_ if type_.element_type.width > 32 else ops.array_type([], ir.F32Type.get())
    high, low = (ops.build("stablehlo.convert", wide, digit) for digit in (high, low))
    high = ops.build("stablehlo.multiply", wide, high, stablehlo.splat(wide, _DIGIT))
    return ops.build("stablehlo.convert", type_, ops.build("stablehlo.add", wide, high, low))


class _Int64:
    """`sizes.ARITHMETIC` on the host, whose indices may have only 32 bits.

    Its results are exact if all of `conditions` hold.
    """

    def __init__(self) -> None:
        self.conditions: list[ir.Value] = []
        self._type = ir.IntegerType.get_signless(64)

    def value(self, number: int | ir.Value) -> ir.Value:
        if isinstance(number, ir.Value):
            return number
        return ops.build("arith.constant", self._type, value=ops.integer(number))

    def apply(self, name: str, a: int | ir.Value, b: int | ir.Value) -> int | ir.Value:
        if isinstance(a, int) and isinstance(b, int):
            return sizes.on_integers(name, a, b)
        if isinstance(a, int) and (name, a) in (("add", 0), ("mul", 1)):
            return b
        a, b = self.value(a), self.value(b)
        if name == "mod":
            return self._build("subtract", a, self._build("mul", b, self._quotient(a, b)))
        if name == "floordiv":
            return self._quotient(a, b)
        result = self._build(name, a, b)
        if name == "mul":
            factor = self._nonzero(b)
            self.expect_equal(self._quotient(self._build("mul", a, factor), factor), a)
        return result

    def expect_equal(self, a: ir.Value, b: ir.Value) -> None:
        self.conditions.append(size_math.compare("==", a, b))

    def _quotient(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self._build("floordiv", a, self._nonzero(b))

    def _nonzero(self, number: ir.Value) -> ir.Value:
        """The number, or 1 for 0, since IREE's virtual machine dies of a division by zero."""
        is_zero = size_math.compare("==", number, self.value(0))
        return ops.build("arith.select", self._type, is_zero, self.value(1), number)

    def _build(self, name: str, a: ir.Value, b: ir.Value) -> ir.Value:
        return ops.build(f"arith.{size_math.OPERATIONS[name]}", self._type, a, b)
