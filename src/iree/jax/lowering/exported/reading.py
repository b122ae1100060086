"""The types, attributes and constants of a saved module, as Python values."""

import functools
import re
from typing import Any

import jax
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


def aval_of(value: Any) -> Any:
    """The shape and dtype of a value, or None unless it is an array of a static shape."""
    type_ = value.type
    if not isinstance(type_, ir.RankedTensorType) or not type_.has_static_shape:
        return None
    dtype = _dtype(str(type_.element_type))
    return None if dtype is None else jax.core.ShapedArray(tuple(type_.shape), dtype)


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
        return {"value": _parsed(op.get_asm(use_local_scope=True), aval_of(op.result))}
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
    aval = aval_of(given)
    is_numpys = aval.dtype.kind in "iuf" and aval.dtype.isbuiltin == 1
    if is_numpys and aval.size and not given.is_splat:
        return np.array(given).astype(aval.dtype, copy=False)
    return _parsed(str(given), aval)


def _parsed(text: str, aval: Any) -> Any:
    """The text has all elements as bytes, or each as a number or as its bits, or one for all."""
    if not aval.size:
        return np.zeros(aval.shape, aval.dtype)
    text = text.partition("dense<")[2].partition(">")[0]
    if text.startswith('"'):
        values = np.frombuffer(bytes.fromhex(text[3:-1]), aval.dtype)
    else:
        part = np.finfo(aval.dtype).dtype if aval.dtype.kind == "c" else aval.dtype
        words = re.findall(r"[-+.\w]+", text)
        values = np.stack([_number(word, part) for word in words]).view(aval.dtype)
    if values.size == aval.size:
        return values.reshape(aval.shape)
    return np.broadcast_to(values[0], aval.shape)


def _number(word: str, dtype: np.dtype[Any]) -> Any:
    if word.startswith("0x"):
        return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype)
    if word in ("true", "false"):
        return np.array(word == "true")
    return np.array(float(word) if "." in word else int(word), dtype)
