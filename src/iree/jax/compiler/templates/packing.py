"""Finds the immutable weights behind a matmul's operands, and declares their packed forms.

Any other use keeps a weight's plain form.
"""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.globals import Global
from iree.jax.compiler.templates import layouts, repacking, views
from iree.jax.compiler.templates.layouts import Joined, Layout, Packing, Source
from iree.jax.compiler.templates.quantizing import (
    INT4,
    INT4_OFFSET,
    INT8,
    LONG_GROUP,
    SHORT_GROUP,
    bits,
)
from iree.jax.compiler.templates.views import View
from iree.jax.compiler.unit import Unit
from iree.jax.format.arrays import Array, ArraySpec, Deferred

# The weights of a matmul in float32, which `weight_dtype` may round.
FLOATS = ("float32", "float16", "bfloat16")
_EXACT = ("float64", "int32", "int64")


@dataclass(frozen=True)
class Weight:
    """An array that never changes. `parts` are the loads of the globals that it is made of."""

    parts: tuple[ir.Operation, ...]
    source: Source
    dtype: np.dtype[Any]


class Packed(NamedTuple):
    """A packed weight, whose `panels` are [choices and batch, panels, K, panel].

    `scales` has groups in place of K.
    """

    panels: ir.Value
    scales: ir.Value | None
    layout: Layout


class Weights:
    def __init__(self, unit: Unit) -> None:
        self._declared, self._dtype = unit.globals, unit.weight_dtype
        self._packings: dict[Packing, list[str]] = unit.packings
        self._packed = unit.packed
        # A microcontroller has more room for a second copy in its flash than in its RAM.
        self._may_repack = bool(unit.machine and not unit.machine.is_bare_metal)
        # Whether all of them stay in the caches between calls.
        self.are_cached = unit.weight_bytes <= choices.CACHED_WEIGHT_BYTES
        # A table is also a language model's head, whose errors reach the logits undamped.
        has_floats = self._dtype == INT8 and unit.activation_dtype != INT8
        self._table_dtype = np.dtype(np.float16) if has_floats else max(self._dtype, INT8, key=bits)
        self._found: dict[ir.Value, Weight | None] = {}
        self._tables: set[str] = set()

    def find(self, base: ir.Value) -> Weight | None:
        """The weight that an array is, if it is one, a widened one, or several joined."""
        if base not in self._found:
            op = ops.producer(base)
            may_be = ops.dtype(base).name in (*FLOATS, *_EXACT) and not ops.is_dynamic(base)
            self._found[base] = self._read(op) if op and may_be and ops.size(base) != 0 else None
        return self._found[base]

    def note_table(self, weight: Weight) -> None:
        """Notes that a weight's rows are looked up, so that it keeps more bits."""
        self._tables.update(map(globals_.symbol_of, weight.parts))

    def dtype_for(self, weight: Weight) -> np.dtype[Any]:
        if weight.dtype.name in _EXACT:
            return weight.dtype
        is_table = any(globals_.symbol_of(part) in self._tables for part in weight.parts)
        dtype = self._table_dtype if is_table else self._dtype
        return weight.dtype if bits(weight.dtype) <= bits(dtype) else dtype

    def layout_like(self, view: View, model: Layout) -> Layout | None:
        """A layout with the axes of `model` in which this weight is packed already, if any."""
        wanted = self._packing(view, model)
        alike = (x for x in self._packings if (*x[:2], x.layout[:3]) == (*wanted[:2], model[:3]))
        return next((packing.layout for packing in alike), None)

    def pack(self, view: View, layout: Layout) -> Packed:
        parts, packing = self._weight(view).parts, self._packing(view, layout)
        if packing not in self._packings and (stored := self._stored_otherwise(packing)):
            with ir.InsertionPoint(parts[0]):
                panels = globals_.load(self._declared[self._packings[stored][0]])
                repacked = repacking.repack(panels, stored.layout, packing.layout)
            return Packed(repacked, None, packing.layout)
        if packing not in self._packings:
            sources = [self._declared[globals_.symbol_of(part)] for part in parts]
            arrays = enumerate(layouts.pack(packing, self._declared, self._packed))
            # Equal names then mean equal contents, in the code for every CPU.
            digest = hashlib.sha256(repr(packing).encode()).hexdigest()[:12]
            name = f"{sources[0].symbol}$packed{digest}"
            self._packings[packing] = [self._declare(f"{name}_{i}", sources, x) for i, x in arrays]
        with ir.InsertionPoint(parts[0]):
            loaded, *scales = (globals_.load(self._declared[x]) for x in self._packings[packing])
        return Packed(loaded, scales[0] if scales else None, packing.layout)

    def _stored_otherwise(self, wanted: Packing) -> Packing | None:
        """Another packing of the same weights, from which a module can make this one as it loads.

        A gradient reads a frozen weight both ways, and would otherwise store it twice.
        """
        for stored, (symbol, *_) in self._packings.items():
            is_large = self._declared[symbol].spec.nbytes >= choices.SMALLEST_REPACKED_WEIGHT
            if is_large and self._may_repack and repacking.can_repack(stored, wanted):
                return stored
        return None

    def _weight(self, view: View) -> Weight:
        weight = self.find(view.base)
        assert weight is not None
        return weight

    def _packing(self, view: View, layout: Layout) -> Packing:
        weight = self._weight(view)
        dtype, stacks = self.dtype_for(weight), (choice.axis for choice in view.choices)
        layout = layout._replace(
            batch=(*stacks, *layout.batch),
            run=layout.run if dtype in (INT4, INT8) else 0,
            group=layout.group or (SHORT_GROUP if dtype == INT4 or layout.terms else LONG_GROUP),
            offset=INT4_OFFSET if dtype == INT4 else layout.offset,
        )
        return Packing(weight.source, view.offset, layout, dtype)

    def _declare(self, symbol: str, sources: list[Global], array: Array | Deferred) -> str:
        path = sources[0].path
        is_opaque = not all(source.is_readable for source in sources)
        self._declared[symbol] = Global(symbol, path, ArraySpec.of(array), array, False, is_opaque)
        return symbol

    def _read(self, op: ir.Operation) -> Weight | None:
        if op.name == globals_.LOAD:
            found = self._declared[globals_.symbol_of(op)]
            is_fixed = found.has_data and not found.mutable and found.spec.dtype.kind != "c"
            return Weight((op,), found.symbol, found.spec.dtype) if is_fixed else None
        if op.name == "stablehlo.convert" and ops.dtype(op.result) == np.float32:
            return self.find(op.operands[0]) if ops.dtype(op.operands[0]).name in FLOATS else None
        if op.name != "stablehlo.concatenate" or len(op.operands) < 2:
            return None
        weights, pieces = [], []
        for view in map(views.of, op.operands):
            if view.choices or ops.is_dynamic(view.base) or not isinstance(view.offset, int):
                return None
            if not (weight := self.find(view.base)):
                return None
            weights.append(weight)
            pieces.append((weight.source, view.offset, view.axes))
        if len({weight.dtype for weight in weights}) > 1:
            return None
        parts = tuple(part for weight in weights for part in weight.parts)
        return Weight(
            parts, Joined(op.attributes["dimension"].value, tuple(pieces)), weights[0].dtype
        )
