"""The host's integer arithmetic in C, without undefined behaviour. See templates/integers.c.

An integer of any width is held with its sign extended, and a bit as 0 or 1.
"""

import dataclasses
import math
import operator
import re
from collections.abc import Callable, Sequence

from iree.compiler import ir

from iree.jax.cgen.schedule import Expression, Operand, compose, expression
from iree.jax.format import sizes

# Each with the bound of its result.
_ON_INDICES: dict[str, tuple[str, Callable[..., float]]] = {
    "addi": ("add({}, {})", operator.add),
    "align": ("alignUp({}, {})", lambda a, b: a + -a % b if 0 < b < math.inf > a else math.inf),
    "maxsi": ("most({}, {})", max),
    "maxui": ("(int64_t)mostUnsigned((uint64_t){}, (uint64_t){})", max),
    "muli": ("multiply({}, {})", lambda a, b: a and b and a * b),
    "subi": ("subtract({}, {})", lambda a, b: math.inf),
}
_SIGNED = {
    "align": "alignUp({}, {})",
    "ceildivsi": "ceilDivide({}, {})",
    "divsi": "divide({}, {})",
    "floordivsi": "floorDivide({}, {})",
    "maxsi": "most({}, {})",
    "minsi": "least({}, {})",
    "remsi": "rest({}, {})",
    "shrsi": "((int64_t){} >> ({} & 63))",
}
_UNSIGNED = {
    "addi": "({} + {})",
    "andi": "({} & {})",
    "ceildivui": "ceilDivideUnsigned({}, {})",
    "divui": "divideUnsigned({}, {})",
    "maxui": "mostUnsigned({}, {})",
    "minui": "leastUnsigned({}, {})",
    "muli": "({} * {})",
    "ori": "({} | {})",
    "remui": "restUnsigned({}, {})",
    "shli": "({} << {} % 64)",
    "shrui": "({} >> {} % 64)",
    "subi": "({} - {})",
    "xori": "({} ^ {})",
}
_SIGNED_CASTS = ("extsi", "index_cast", "trunci")
_UNSIGNED_CASTS = ("extui", "index_castui")
_CAST = re.compile(r"\(u?int(\d+)_t\)")
_PREDICATES = ("==", "!=", "<", "<=", ">", ">=", "<", "<=", ">", ">=")
_FIRST_UNSIGNED_PREDICATE = 6
_ON_SIZES = {
    "add": "add({}, {})",
    "mul": "multiply({}, {})",
    "floordiv": "floorDivide({}, {})",
    "mod": "modulo({}, {})",
    "max": "most({}, {})",
    "min": "least({}, {})",
    "==": "(compare({}, {}) == 0)",
    ">=": "(compare({}, {}) >= 0)",
}

OPERATIONS = frozenset(
    f"{'util' if name == 'align' else 'arith'}.{name}"
    for name in (*_SIGNED, *_UNSIGNED, *_SIGNED_CASTS, *_UNSIGNED_CASTS, "cmpi")
)
C_TYPES = {"i1": "bool", "index": "int64_t"} | {f"i{n}": f"int{n}_t" for n in (8, 16, 32, 64)}


def compute(op: ir.Operation, operands: Sequence[Expression]) -> Expression:
    """The result of one of `OPERATIONS`."""
    name, result = op.name.partition(".")[2], str(op.result.type)
    types = [str(operand.type) for operand in op.operands]
    signed, unsigned = map(_signed, operands, types), map(_unsigned, operands, types)
    if name == "cmpi":
        predicate = op.attributes["predicate"].value
        if predicate < _FIRST_UNSIGNED_PREDICATE:
            return compose(f"(compare({{}}, {{}}) {_PREDICATES[predicate]} 0)", *signed)
        return compose(f"(compareUnsigned({{}}, {{}}) {_PREDICATES[predicate]} 0)", *unsigned)
    if result == "index" and name in _ON_INDICES:
        template, bound = _ON_INDICES[name]
        return compose(template, *operands, bound=bound)
    if name in _SIGNED_CASTS or name in _UNSIGNED_CASTS:
        return narrowed(next(signed if name in _SIGNED_CASTS else unsigned), result)
    if name in _SIGNED:
        return narrowed(compose(_SIGNED[name], *signed), result)
    return narrowed(compose(_UNSIGNED[name], *unsigned), result)


def on_sizes(name: str, a: Operand, b: Operand) -> Operand:
    """One of `sizes.ARITHMETIC`."""
    if isinstance(a, int) and isinstance(b, int):
        return int(sizes.on_integers(name, a, b))
    if (name, a) in (("add", 0), ("mul", 1)):
        return b
    return compose(_ON_SIZES[name], a, b)


def cast(value: Expression, width: int, is_signed: bool) -> Expression:
    if value.number is not None:
        low = -(2 ** (width - 1)) * is_signed
        return expression((value.number - low) % 2**width + low)
    text = value.text
    # A cast to a type as wide or wider changes none of the bits that this one keeps.
    while (inner := _CAST.match(text)) and int(inner[1]) >= width:
        text = text[inner.end() :]
    return dataclasses.replace(value, text=f"({'' if is_signed else 'u'}int{width}_t){text}")


def width_of(type_: str) -> int:
    return 64 if type_ == "index" else int(type_[1:])


def _signed(value: Expression, type_: str) -> Expression:
    return compose("-(int){}", value) if type_ == "i1" else value


def _unsigned(value: Expression, type_: str) -> Expression:
    if type_ != "i1":
        value = cast(value, width_of(type_), is_signed=False)
    if value.number is None:
        return cast(value, 64, is_signed=False)
    return dataclasses.replace(value, text=f"{value.number}ull")


def narrowed(value: Expression, type_: str) -> Expression:
    if type_ == "i1":
        return compose("(bool)({} & 1)", value)
    return cast(value, width_of(type_), is_signed=True)
