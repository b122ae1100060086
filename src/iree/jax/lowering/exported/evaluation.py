"""Runs the functions of a saved module on JAX's tracers."""

import functools
import inspect
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jaxlib.mlir import ir

from iree.jax.errors import first_line
from iree.jax.lowering.exported import (
    combining,
    constants,
    contractions,
    control_flow,
    elementwise,
    forms,
    lapack,
    movement,
    reading,
)
from iree.jax.lowering.exported.table import UnknownForm, require
from iree.jax.lowering.jax_ir import call_target
from iree.jax.lowering.primitives.registry import Unsupported

_OPERATIONS = {
    name: function
    for family in (combining, control_flow, elementwise, lapack, movement, contractions)
    for name, function in family.operation.items()
}
# Attributes that leave the answer as it is, or ask for a precision, which our rules ignore too.
_HINTS = {
    *("algorithm", "precision_config", "result_accuracy"),
    *("indices_are_sorted", "is_stable", "unique_indices"),
    *("api_version", "call_target_name", "has_side_effect", "output_operand_aliases"),
    *("operand_layouts", "result_layouts"),
    *("mhlo.frontend_attributes", "mhlo.sharding", "no_inline"),
}
# Attributes that hold attributes, and those that name functions.
_NESTED = "backend_config", "composite_attributes", "mhlo.backend_config"
_CALLEES = "called_computations", "callee", "decomposition"


@dataclass(frozen=True, eq=False)
class Region:
    """A function or a region, which sees the `values` around it."""

    interpreter: "Interpreter"
    block: Any
    values: ChainMap[Any, Any]

    def __call__(self, *args: Any) -> list[Any]:
        values = self.values.new_child(dict(zip(self.block.arguments, args, strict=True)))
        *body, end = (op.operation for op in self.block.operations)
        for op in body:
            values.update(zip(op.results, self.interpreter.run(op, values), strict=True))
        return [values[value] for value in end.operands]

    @property
    def form(self) -> forms.Form:
        return forms.of_block(self.block)


class Interpreter:
    """Constants stay NumPy arrays, so that JAX sees which are identities, and which platform."""

    def __init__(self, module: Any, load: constants.Load) -> None:
        self._load = load
        self._symbols = ir.SymbolTable(module.operation)

    def function(self, name: str) -> Region:
        return Region(self, self._symbols[name].regions[0].blocks[0], ChainMap())

    def run(self, op: Any, values: ChainMap[Any, Any]) -> Sequence[Any]:
        name, attributes = self._read(op)
        if name not in _OPERATIONS:
            raise Unsupported(f"`{name}` is not supported")
        try:
            if name in lapack.operation:
                lapack.check_convention(op)
            results = self._apply(_OPERATIONS[name], op, attributes, values)
        except UnknownForm as error:
            raise Unsupported(f"`{name}` is not supported with {error}") from None
        except (TypeError, ValueError) as error:
            reason = first_line(error).rstrip(".")
            raise Unsupported(f"`{name}` has no counterpart in JAX: {reason}") from error
        return [self._load(*results)] if name == "stablehlo.constant" else results

    def _read(self, op: Any) -> tuple[str, dict[str, Any]]:
        name = call_target(op) or op.name
        attributes = reading.attributes(op)
        if name == "stablehlo.composite":
            name, _ = attributes.pop("name"), attributes.pop("version", None)
            # CHLO's operations are saved as composites. Any other means what it decomposes to.
            if not (name.startswith("chlo.") and name in _OPERATIONS):
                return "func.call", {"callee": attributes["decomposition"]}
        for key in _NESTED:
            if not isinstance(nested := attributes.get(key) or {}, str):
                attributes.pop(key, None)
                attributes |= nested
        return name, {key: value for key, value in attributes.items() if key not in _HINTS}

    def _apply(
        self,
        function: Callable[..., Any],
        op: Any,
        attributes: dict[str, Any],
        values: ChainMap[Any, Any],
    ) -> Sequence[Any]:
        regions = [Region(self, region.blocks[0], values) for region in op.regions]
        for key in _CALLEES:
            names = attributes.pop(key, ())
            regions += map(self.function, [names] if isinstance(names, str) else names)
        known, expected = _keywords(function), [reading.aval_of(value) for value in op.results]
        for key in attributes:
            require(key in known, f"the attribute `{key}`")
        for value, aval in zip(op.results, expected, strict=True):
            if aval is None:
                raise UnknownForm(f"a result of type {value.type}")
        if "regions" in known:
            attributes["regions"] = regions
        if "result" in known:
            attributes["result"] = expected[-1]
        results = function(*(values[value] for value in op.operands), **attributes)
        results = results if isinstance(results, list | tuple) else [results]
        for index, (x, aval) in enumerate(zip(results, expected, strict=True)):
            if x is None:
                require(not list(op.results[index].uses), f"a use of its result {index}")
            elif (x.shape, x.dtype) != (aval.shape, aval.dtype):
                raise UnknownForm(f"a result of type {op.results[index].type}")
        return results


@functools.cache
def _keywords(function: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY}
