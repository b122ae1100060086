"""The types, attributes and constants of a saved module, as Python values."""

import functools
import math
import re
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

_STRUCTS = {
    "#stablehlo.conv<": stablehlo.ConvDimensionNumbers,
    "#stablehlo.dot<": stablehlo.DotDimensionNumbers,
    "#stablehlo.gather<": stablehlo.GatherDimensionNumbers,
    "#stablehlo.scatter<": stablehlo.ScatterDimensionNumbers,
}
_SCALARS = ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.StringAttr, ir.FlatSymbolRefAttr
_DTYPES = {"i1": "bool", "bf16": "bfloat16", "index": "int64"}
_DTYPES |= {"complex<f32>": "complex64", "complex<f64>": "complex128"}
_KINDS = {"f": "float", "i": "int", "ui": "uint"}


class Type(NamedTuple):
    """An array's type, with None for each size that is dynamic."""

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]

    def fits(self, array: Any) -> bool:
        sizes = zip(self.shape, array.shape, strict=False)
        is_alike = (len(self.shape), self.dtype) == (len(array.shape), array.dtype)
        return is_alike and all(ours is None or ours == theirs for ours, theirs in sizes)


def type_of(value: Any) -> Type | None:
    """The type of a value, or None unless it is an array."""
    type_ = value.type
    if not isinstance(type_, ir.RankedTensorType):
        return None
    dtype = _dtype(str(type_.element_type))
    return None if dtype is None else Type(tuple(n if n >= 0 else None for n in type_.shape), dtype)


@functools.cache
def _dtype(element: str) -> np.dtype[Any] | None:
    name = _DTYPES.get(element, "")
    if not name and (found := re.fullmatch(r"(f|i|ui)(\d+)(\w*)", element)):
        name = f"{_KINDS[found[1]]}{found[2]}_{found[3].lower()}".rstrip("_")
    scalar = getattr(np, name, None) or getattr(ml_dtypes, name, None)
    return np.dtype(scalar) if scalar else None


def attributes(op: Any) -> dict[str, Any]:
    # The bindings cannot hand over an attribute of complex numbers.
    if op.name == "stablehlo.constant" and isinstance(op.result.type.element_type, ir.ComplexType):
        return {"value": _parsed(op.get_asm(use_local_scope=True), type_of(op.result))}
    return {key: _attribute(op.attributes[key]) for key in op.attributes}


def _attribute(given: Any) -> Any:
    """An enumeration becomes its word, and what has no counterpart in Python its text."""
    if isinstance(given, _SCALARS):
        return given.value
    if isinstance(given, ir.DenseElementsAttr):
        return _array(given)
    if isinstance(given, ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
        return tuple(given)
    if isinstance(given, ir.ArrayAttr):
        return tuple(map(_attribute, given))
    if isinstance(given, ir.DictAttr):
        return {item.name: _attribute(item.attr) for item in given}
    text = str(given)
    if struct := _STRUCTS.get(text[: text.find("<") + 1]):
        return struct(given)
    word = re.fullmatch(r"#stablehlo<\w+ (\w+)>", text)
    return word[1] if word else text


def _array(given: Any) -> Any:
    type_ = type_of(given)
    assert type_
    is_numpys = type_.dtype.kind in "iuf" and type_.dtype.isbuiltin == 1
    if is_numpys and math.prod(type_.shape) and not given.is_splat:
        return np.array(given).astype(type_.dtype, copy=False)
    return _parsed(str(given), type_)


def _parsed(text: str, type_: Any) -> Any:
    """The text has all elements as bytes, or each as a number or as its bits, or one for all."""
    if not math.prod(type_.shape):
        return np.zeros(type_.shape, type_.dtype)
    text = text.partition("dense<")[2].partition(">")[0]
    if text.startswith('"'):
        values = np.frombuffer(bytes.fromhex(text[3:-1]), type_.dtype)
    else:
        part = np.finfo(type_.dtype).dtype if type_.dtype.kind == "c" else type_.dtype
        words = re.findall(r"[-+.\w]+", text)
        values = np.stack([_number(word, part) for word in words]).view(type_.dtype)
    if values.size == math.prod(type_.shape):
        return values.reshape(type_.shape)
    return np.broadcast_to(values[0], type_.shape)


def _number(word: str, dtype: np.dtype[Any]) -> Any:
    if word.startswith("0x"):
        return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype)
    if word in ("true", "false"):
        return np.array(word == "true")
    return np.array(float(word) if "." in word else int(word), dtype)
