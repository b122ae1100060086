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
    dynamic,
    elementwise,
    forms,
    lapack,
    movement,
    reading,
    sizes,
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
    *("known_expanding_dimensions", "known_nonexpanding_dimensions"),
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
        results = [values[value] for value in end.operands]
        return results if end.name == "func.return" else list(map(sizes.as_array, results))

    @property
    def form(self) -> forms.Form:
        return forms.of_block(self.block)


class Interpreter:
    """Constants stay NumPy arrays, so that JAX sees which are identities, and which platform.

    What follows from the arguments' shapes stays `Sizes`, so that it can give shapes in turn.
    """

    def __init__(self, module: Any, load: constants.Load) -> None:
        self._load = load
        self._symbols = ir.SymbolTable(module.operation)

    def function(self, name: str) -> Region:
        return Region(self, self._symbols[name].regions[0].blocks[0], ChainMap())

    def run(self, op: Any, values: ChainMap[Any, Any]) -> Sequence[Any]:
        name, attributes = self._read(op)
        try:
            form = dynamic.static_form(op, name, attributes, values)
            if (folded := self._fold(op, form)) is not None:
                return folded
            if form.name not in _OPERATIONS:
                raise Unsupported(f"`{name}` is not supported")
            if name in lapack.operation:
                lapack.check_convention(op)
            results = self._apply(op, form, values)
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

    def _fold(self, op: Any, form: dynamic.Form) -> Sequence[Any] | None:
        """The results of an operation that only computes with sizes, or checks them."""
        name, operands, attributes, _ = form
        if name == "shape_assertion":
            holds, *shown = map(sizes.items_of, operands)
            if holds is None or not holds:
                texts = (x if x is None else x[()] for x in shown)
                reason = first_line(Exception(attributes["error_message"].format(*texts)))
                raise Unsupported(f"the shapes of this call may not fit: {reason.rstrip('.')}")
            return []
        if name == "func.call":
            callee = attributes["callee"]
            return sizes.fold_division(self.function(callee), callee, operands)  # type: ignore[no-any-return]
        result = reading.type_of(op.results[0]) if len(op.results) == 1 else None
        folded = result and sizes.fold(name, operands, attributes, result)
        return [folded] if folded else None

    def _apply(self, op: Any, form: dynamic.Form, values: ChainMap[Any, Any]) -> Sequence[Any]:
        function, attributes = _OPERATIONS[form.name], form.attributes
        regions = [Region(self, region.blocks[0], values) for region in op.regions]
        for key in _CALLEES:
            names = attributes.pop(key, ())
            regions += map(self.function, [names] if isinstance(names, str) else names)
        known, expected = _keywords(function), list[reading.Type]()
        for key in attributes:
            require(key in known, f"the attribute `{key}`")
        for value in op.results:
            if (type_ := reading.type_of(value)) is None:
                raise UnknownForm(f"a result of type {value.type}")
            expected.append(type_)
        if "regions" in known:
            attributes["regions"] = regions
        if "result" in known:
            last = expected[-1]
            attributes["result"] = last if form.shape is None else last._replace(shape=form.shape)
        # A function may need its arguments as sizes.
        operands = form.operands if form.name == "func.call" else map(sizes.as_array, form.operands)
        results = function(*operands, **attributes)
        results = results if isinstance(results, list | tuple) else [results]
        for value, x, type_ in zip(op.results, results, expected, strict=True):
            if x is None:
                require(not list(value.uses), f"a use of its result {value.result_number}")
            elif not type_.fits(x):
                raise UnknownForm(f"a result of type {value.type}")
        return results


@functools.cache
def _keywords(function: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY}
