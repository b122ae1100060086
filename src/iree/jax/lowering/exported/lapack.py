"""LAPACK's routines, as the primitives that JAX calls them for. Options are character codes."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import linalg
from jaxlib.mlir import ir

from iree.jax.lowering import internals
from iree.jax.lowering.exported import reading
from iree.jax.lowering.exported.table import Function, Table, require
from iree.jax.lowering.primitives.linalg.common import diagonal
from iree.jax.lowering.primitives.registry import is_complex

operation = Table()


def check_convention(op: Any) -> None:
    """Refuses a call that is not as JAX makes them, as one through `jax.ffi` may be."""
    rank, given = max(value.type.rank for value in op.operands), reading.attributes(op)
    for key in ("operand_layouts", "result_layouts"):
        require(key in given, "no layouts")
        for layout in given[key]:
            order = list(reversed(range(len(layout))))
            expected = [*order[1::-1], *order[2:]] if len(layout) == rank else order
            require(layout.tolist() == expected, "matrices that are not held by columns")
    # Our `info` tells whether a routine failed, but not where.
    if isinstance((last := op.results[-1]).type.element_type, ir.IntegerType):
        readers = {use.owner.operation.name for use in last.uses}
        require(readers <= {"stablehlo.compare"}, "a use of the value of `info`")


def _routine(real: str, complex_: str = "") -> Callable[[Function], Function]:
    names = f"s{real}", f"d{real}", f"c{complex_ or real}", f"z{complex_ or real}"
    return operation(*(f"lapack_{name}_ffi" for name in names))


def _info(result: Array, rank: int) -> Array:
    """Where our rules fail, they give NaN."""
    return jnp.isnan(result).any(range(-rank, 0)).astype(np.int32)


def _success(a: Array) -> Array:
    return jnp.zeros(a.shape[:-2], np.int32)


@_routine("potrf")
def _cholesky(a: Array, *, uplo: int) -> Any:
    require(chr(uplo) == "L", "the upper triangle")
    factor = linalg.cholesky_p.bind(a)
    return factor, _info(diagonal(factor), 1)


@_routine("getrf")
def _lu(a: Array) -> Any:
    factors, pivots, _ = linalg.lu(a)
    return factors, pivots + 1, (diagonal(factors) == 0).any(-1).astype(np.int32)


@_routine("trsm")
def _trsm(a: Array, b: Array, *scale: Array, side: int, uplo: int, trans_x: int, diag: int) -> Any:
    """Earlier releases of JAX pass a scale."""
    return linalg.triangular_solve(
        a,
        b * scale[0] if scale else b,
        left_side=chr(side) == "L",
        lower=chr(uplo) == "L",
        transpose_a=chr(trans_x) != "N",
        conjugate_a=chr(trans_x) == "C",
        unit_diagonal=chr(diag) == "U",
    )


@_routine("gtsv")
def _tridiagonal_solve(below: Array, middle: Array, above: Array, b: Array) -> Any:
    x = linalg.tridiagonal_solve(below, middle, above, b)
    return None, None, None, x, jnp.isnan(x).all((-2, -1)).astype(np.int32)


@_routine("geqrf")
def _qr(a: Array) -> Any:
    return internals.primitives()["geqrf"].bind(a)


@_routine("orgqr", "ungqr")
def _householder_product(a: Array, taus: Array) -> Any:
    return linalg.householder_product(a, taus)


@_routine("syevd", "heevd")
def _eigh(a: Array, *, mode: int, uplo: int) -> Any:
    vectors, values = linalg.eigh(a, lower=chr(uplo) == "L", symmetrize_input=False)
    return vectors if chr(mode) == "V" else None, values, _info(values, 1)


@_routine("gesdd")
@_routine("gesvd")
def _svd(a: Array, *, mode: int) -> Any:
    require(chr(mode) in "ASN", f"the mode {chr(mode)}")
    if chr(mode) == "N":
        left, values, right = None, linalg.svd(a, compute_uv=False), None
    else:
        left, values, right = linalg.svd(a, full_matrices=chr(mode) == "A")
    return None, values, left, right, _info(values, 1)


@_routine("geev")
def _eig(a: Array, *, compute_left: int, compute_right: int) -> Any:
    left, right = chr(compute_left) == "V", chr(compute_right) == "V"
    values, *vectors = linalg.eig(
        a, compute_left_eigenvectors=left, compute_right_eigenvectors=right
    )
    parts = [values] if is_complex(a) else [values.real, values.imag]
    return *parts, vectors[0] if left else None, vectors[-1] if right else None, _info(values, 1)


@_routine("gees")
def _schur(a: Array, *, mode: int, sort: int) -> Any:
    require(chr(sort) == "N", "sorted eigenvalues")
    form, *vectors = linalg.schur(a, compute_schur_vectors=chr(mode) == "V")
    unread = [None] * (2 if is_complex(a) else 3)
    return form, vectors[0] if vectors else None, *unread, _info(form, 2)


@_routine("gehrd")
def _hessenberg(a: Array, *, low: int, high: int) -> Any:
    require((low, high) == (1, a.shape[-1]), "a part of the matrix")
    return *linalg.hessenberg(a), _success(a)


@_routine("sytrd", "hetrd")
def _tridiagonal(a: Array, *, uplo: int) -> Any:
    return *linalg.tridiagonal(a, lower=chr(uplo) == "L"), _success(a)
