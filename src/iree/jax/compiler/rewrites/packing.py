"""Stores each immutable matrix weight in the tiles that the CPU's product kernel reads.

A weight that multiplies as `[N, K]` is stored as `[N / tile, K, tile, 1]`, so the kernel streams
through it once, straight from the mapped file. Row lookups, as in a tied embedding, read the same
copy. Any other use keeps the weight's plain form.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import globals as globals_
from iree.jax.compiler import host, ops
from iree.jax.compiler.globals import Global
from iree.jax.compiler.ops import Size
from iree.jax.compiler.snippets import Snippet
from iree.jax.errors import CompileError
from iree.jax.format.arrays import Array, ArraySpec

# The rows of activations that one step of the kernel multiplies.
_ROW_TILE = 8
_VIEWS = ("stablehlo.transpose", "stablehlo.reshape")


@dataclass(frozen=True)
class _View:
    """A weight after reshapes and transposes, which NumPy follows without copying."""

    load: ir.Operation
    weight: Global
    array: Array

    @property
    def layout(self) -> tuple[object, ...]:
        return self.weight.symbol, self.array.shape, self.array.strides


def pack_weights(
    module: ir.Module, declared: dict[str, Global], tile: int, dtype: np.dtype[Any]
) -> None:
    """Rewrites the products and adds the packed globals to `declared`."""
    packer = _Packer(declared, tile, dtype)
    for dot in ops.find(module.operation, "stablehlo.dot_general"):
        packer.rewrite_product(dot)
    for gather in ops.find(module.operation, "stablehlo.gather"):
        packer.rewrite_lookup(gather)
    # What is left of the plain weights: their loads, reshapes and transposes.
    for op in reversed(ops.find(module.operation, globals_.LOAD, *_VIEWS)):
        if not ops.is_used(op.result):
            op.erase()


class _Packer:
    def __init__(self, declared: dict[str, Global], tile: int, dtype: np.dtype[Any]) -> None:
        self._declared = declared
        self._tile = tile
        self._dtype = dtype
        self._packed: dict[tuple[object, ...], Global] = {}

    def rewrite_product(self, dot: ir.Operation) -> None:
        numbers = ops.fields(dot.attributes["dot_dimension_numbers"])
        types = [value.type for value in (*dot.operands, dot.result)]
        if "lhs_batching_dimensions" in numbers or "lhs_contracting_dimensions" not in numbers:
            return
        if not all(_is_filled_float32(type_) for type_ in types):
            return
        summed = [numbers[f"{side}_contracting_dimensions"] for side in ("lhs", "rhs")]
        for side in (1, 0):
            view = self._view(dot.operands[side])
            if view is None:
                continue
            order, (n, k) = _as_matrix(view.array.shape, summed[side])
            if n < self._tile:
                continue
            view = _View(view.load, view.weight, view.array.transpose(order))
            if view.layout not in self._packed:
                self._packed[view.layout] = self._pack(view, n, k)
            with ir.InsertionPoint(dot), dot.location:
                other = dot.operands[1 - side]
                sizes = ops.shape_of(other)
                order, matrix = _as_matrix(sizes, summed[1 - side])
                rows = ops.reshape(ops.transpose(other, order), matrix)
                product = _multiply(rows, matrix[0], self._load(view), n)
                count = len(summed[side])
                shapes = [[sizes[axis] for axis in order[:-count]], list(view.array.shape[:-count])]
                if side == 0:
                    product = ops.transpose(product, (1, 0))
                ops.replace(dot, ops.reshape(product, shapes[1 - side] + shapes[side]))
            return

    def rewrite_lookup(self, gather: ir.Operation) -> None:
        table, indices = gather.operands
        view = self._view(table)
        if view is None or view.layout not in self._packed or not _looks_up_rows(gather):
            return
        with ir.InsertionPoint(gather), gather.location:
            rows = _look_up(self._load(view), indices, len(view.array))
            ops.replace(gather, ops.build("stablehlo.convert", gather.result.type, rows))

    def _view(self, value: ir.Value) -> _View | None:
        op = ops.producer(value)
        if op is None:
            return None
        if op.name == globals_.LOAD:
            weight = self._declared[globals_.symbol_of(op)]
            if weight.mutable or weight.value is None:
                return None
            return _View(op, weight, np.ascontiguousarray(weight.value))
        if op.name not in _VIEWS:
            return None
        view = self._view(op.operands[0])
        if view is None:
            return None
        if op.name == "stablehlo.transpose":
            return _View(
                view.load, view.weight, view.array.transpose(*op.attributes["permutation"])
            )
        array = view.array.reshape(value.type.shape)
        # Strides tell layouts apart only among views of the same memory.
        return (
            _View(view.load, view.weight, array) if np.may_share_memory(array, view.array) else None
        )

    def _pack(self, view: _View, n: int, k: int) -> Global:
        tile, matrix = self._tile, view.array.reshape(n, k)
        whole, rest = divmod(n, tile)
        packed = np.zeros((whole + bool(rest), k, tile, 1), self._dtype)
        try:
            with np.errstate(over="raise"):
                packed[:whole, ..., 0] = matrix[: n - rest].reshape(whole, tile, k).swapaxes(1, 2)
                packed[whole:, :, :rest, 0] = matrix[n - rest :].T
        except FloatingPointError:
            raise CompileError(
                f"The weight {view.weight.path} reaches {np.abs(matrix).max():g}, which "
                f"{self._dtype.name} cannot hold. Export it with weight_dtype='float32'."
            ) from None
        packed.flags.writeable = False
        symbol = f"{view.weight.symbol}$packed{len(self._packed)}"
        self._declared[symbol] = Global(symbol, view.weight.path, ArraySpec.of(packed), packed)
        return self._declared[symbol]

    def _load(self, view: _View) -> ir.Value:
        with ir.InsertionPoint(view.load):
            return globals_.load(self._packed[view.layout])


def _is_filled_float32(type_: ir.Type) -> bool:
    return isinstance(type_.element_type, ir.F32Type) and 0 not in type_.shape


def _as_matrix(shape: Sequence[Size], summed: list[int]) -> tuple[list[int], tuple[Size, Size]]:
    """The order of axes that puts the summed ones last, and the shape of the matrix they make."""
    kept = [axis for axis in range(len(shape)) if axis not in summed]
    return kept + summed, (
        host.product(shape[a] for a in kept),
        host.product(shape[a] for a in summed),
    )


def _multiply(rows: ir.Value, m: Size, packed: ir.Value, n: int) -> ir.Value:
    """`rows @ weight.T`, for rows `[M, K]` and the packed form of a weight `[N, K]`."""
    columns, k, tile, _ = packed.type.shape
    blocks = host.ceil_divide(m, _ROW_TILE)
    block = host.ceil_divide(m, blocks) if isinstance(m, int) else _ROW_TILE
    shapes = (blocks, k, block, 1), (blocks, columns, block, tile), (m, n)
    left, tiles, result = (ops.reshaped_type(rows, shape) for shape in shapes)
    text = Snippet()
    return text.insert(
        f"""
        %zero = arith.constant 0.0 : f32
        %no_left = {text.empty(left, shapes[0])}
        %left = linalg.pack {text(rows)} padding_value(%zero : f32) outer_dims_perm = [0, 1]
            inner_dims_pos = [0, 1] inner_tiles = [{block}, 1] into %no_left : {rows.type} -> {left}
        %no_tiles = {text.empty(tiles, shapes[1])}
        %zeros = linalg.fill ins(%zero : f32) outs(%no_tiles : {tiles}) -> {tiles}
        %tiles = linalg.mmt4d ins(%left, {text(packed)} : {left}, {packed.type})
            outs(%zeros : {tiles}) -> {tiles}
        %no_result = {text.empty(result, shapes[2])}
        %result = linalg.unpack %tiles outer_dims_perm = [0, 1] inner_dims_pos = [0, 1]
            inner_tiles = [{block}, {tile}] into %no_result : {tiles} -> {result}
        """,
        result,
    )


def _looks_up_rows(gather: ir.Operation) -> bool:
    table, indices = (operand.type for operand in gather.operands)
    last = gather.result.type.rank - 1
    numbers = {"offset_dims": [last], "collapsed_slice_dims": [0], "start_index_map": [0]}
    found = {"index_vector_dim": [0]} | ops.fields(gather.attributes["dimension_numbers"])
    return (
        table.rank == 2
        and found == numbers | {"index_vector_dim": [last]}
        and list(gather.attributes["slice_sizes"]) == [1, table.shape[1]]
        and indices.element_type.is_signless
        and _is_filled_float32(gather.result.type)
    )


def _look_up(packed: ir.Value, indices: ir.Value, n: int) -> ir.Value:
    """Rows of the weight `[N, K]`, from its packed form. Indices are clamped, as in a gather."""
    _, k, tile, _ = packed.type.shape
    batch = ops.shape_of(indices)[:-1]
    flat = ops.reshape(indices, [count := host.product(batch)])
    text = Snippet()
    body = f"""
        %zero = arith.constant 0 : index
        %last = arith.constant {n - 1} : index
        %tile = arith.constant {tile} : index
        %any = arith.index_cast %in0 : {flat.type.element_type} to index
        %low = arith.maxsi %any, %zero : index
        %row = arith.minsi %low, %last : index
        %outer = arith.divui %row, %tile : index
        %inner = arith.remui %row, %tile : index
        %element = tensor.extract {text(packed)}[%outer, %d1, %inner, %zero] : {packed.type}
    """
    rows = text.generate(ops.reshaped_type(packed, (count, k)), (count, k), body, [(flat, ["d0"])])
    return ops.reshape(rows, (*batch, k))
