"""Packs matrices into panels, and unpacks them, with operations that the module runs."""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, polynomials, stablehlo


def in_panels(matrices: ir.Value, panel: int, terms: int) -> ir.Value:
    """From [count, K, N] to [count, panels, K, panel], in which a column has `terms` in a row."""
    count, depth, columns = ops.shape(matrices)
    panels = polynomials.ceil_divide(columns, panel)
    padded = stablehlo.pad_with_zeros(matrices, [count, depth, panels * panel])
    split = stablehlo.reshape(padded, [count, depth // terms, terms, panels, panel])
    ordered = stablehlo.transpose(split, [0, 3, 1, 4, 2])
    return stablehlo.reshape(ordered, [count, panels, depth, panel])
