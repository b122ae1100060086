"""Linear maps: matmuls, convolutions, Fourier transforms and triangular solves."""

from collections.abc import Sequence
from typing import Any

from jax import Array, lax
from jax.export import is_symbolic_dim

from iree.jax.lowering.exported.table import Table, require

operation = Table()


@operation("stablehlo.dot_general")
def _dot(a: Array, b: Array, *, dot_dimension_numbers: Any, result: Any) -> Array:
    given = dot_dimension_numbers
    summed = given.lhs_contracting_dimensions, given.rhs_contracting_dimensions
    batch = given.lhs_batching_dimensions, given.rhs_batching_dimensions
    return lax.dot_general(a, b, (summed, batch), preferred_element_type=result.dtype)


@operation("stablehlo.convolution")
def _convolution(
    x: Array,
    kernel: Array,
    *,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
    window_strides: Sequence[int] | None = None,
    padding: Any = None,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    window_reversal: Sequence[bool] = (),
    result: Any,
) -> Array:
    require(not any(window_reversal), "a reversed window")

    def layout(array: str, *leading: str) -> tuple[int, ...]:
        first = (getattr(dimension_numbers, f"{array}_{axis}_dimension") for axis in leading)
        return *first, *getattr(dimension_numbers, f"{array}_spatial_dimensions")

    numbers = lax.ConvDimensionNumbers(
        layout("input", "batch", "feature"),
        layout("kernel", "output_feature", "input_feature"),
        layout("output", "batch", "feature"),
    )
    if padding is not None and any(map(is_symbolic_dim, padding.flat)):
        # JAX's function takes only numbers as padding.
        pads = [(0, 0, 0)] * x.ndim
        steps = lhs_dilation or (1,) * len(padding)
        for axis, (low, high), step in zip(numbers.lhs_spec[2:], padding, steps, strict=True):
            pads[axis] = low, high, step - 1
        x, padding, lhs_dilation = lax.pad(x, x.dtype.type(0), pads), None, None
    return lax.conv_general_dilated(
        x,
        kernel,
        window_strides or (1,) * (x.ndim - 2),
        [(0, 0)] * (x.ndim - 2) if padding is None else padding.tolist(),
        lhs_dilation,
        rhs_dilation,
        numbers,
        feature_group_count,
        batch_group_count,
        preferred_element_type=result.dtype,
    )


@operation("stablehlo.fft")
def _fft(x: Array, *, fft_type: str, fft_length: Sequence[int]) -> Any:
    return lax.fft(x, lax.FftType[fft_type], fft_length)


@operation("stablehlo.triangular_solve")
def _triangular_solve(
    a: Array, b: Array, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> Array:
    """JAX writes this for the types that LAPACK lacks."""
    return lax.linalg.triangular_solve(
        a,
        b,
        left_side=left_side,
        lower=lower,
        transpose_a=transpose_a != "NO_TRANSPOSE",
        conjugate_a=transpose_a == "ADJOINT",
        unit_diagonal=unit_diagonal,
    )
