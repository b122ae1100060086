"""Matmuls, decompositions and Fourier transforms, beside the routines of NumPy and SciPy."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import machine
import numpy as np
import scipy.fft
import scipy.linalg
from contest import Row, Table, Work, normal
from page import LAPACK

# A wrong result has a far larger one. Which factors are right is not unique, so none are compared.
_LARGEST_RESIDUAL = 1e4

Residual = Callable[..., float]


def _distance(actual: Any, exact: Any) -> float:
    return float(np.linalg.norm(actual - exact) / np.linalg.norm(exact))


def _skew(q: Any) -> float:
    return _distance(q.T @ q, np.eye(q.shape[1]))


def _of_lu(a: Any, lu: Any, pivots: Any) -> float:
    order = np.arange(len(a))
    for row, other in enumerate(pivots):
        order[[row, other]] = order[[other, row]]
    return _distance((np.tril(lu, -1) + np.eye(len(a))) @ np.triu(lu), a[order])


def _matmul(size: int, dtype: str) -> Work:
    return Work(jnp.matmul, tuple(normal(2, size, size, dtype=dtype)), peers={LAPACK: np.matmul})


def _transform(size: int, dtype: str) -> Work:
    peers = {"SciPy's FFT": functools.partial(scipy.fft.fft, workers=machine.cores())}
    tolerance = 20 * float(np.finfo(dtype).eps)
    return Work(jnp.fft.fft, (normal(size, dtype=dtype),), peers=peers, tolerance=tolerance)


def _decomposition(name: str, size: int, dtype: str, residual: Residual, **options: Any) -> Row:
    a = normal(size, size, dtype=dtype)
    if name in ("cholesky", "eigh"):
        a = a @ a.T / size + np.eye(size, dtype=dtype)
    function = functools.partial(getattr(jax.scipy.linalg, name), **options)
    peer = functools.partial(getattr(scipy.linalg, name), check_finite=False, **options)
    # That is the driver which JAX uses, and the fastest.
    peer = functools.partial(peer, driver="evd") if name == "eigh" else peer
    contest = Work(function, (a,), peers={LAPACK: peer}).contest()
    ours, theirs = (
        residual(*(x.astype(float) if x.ndim > 1 else x for x in (a, *jax.tree.leaves(found))))
        for found in (contest.ours(), peer(a))
    )
    assert ours < _LARGEST_RESIDUAL * np.finfo(dtype).eps, ours
    row = dataclasses.replace(contest, tolerance=None, rounds=5).row()
    return Row(row.cells | {"Residual over LAPACK's": f"{ours / theirs:.1f}x"}, row.ratios)


# A residual is the error of what the result reconstructs, or of its orthogonality if that is worse.
_DECOMPOSITIONS: dict[str, tuple[str, int, Residual]] = {
    "Cholesky": ("cholesky", 2000, lambda a, r: _distance(r.T @ r, a)),
    "LU": ("lu_factor", 2000, _of_lu),
    "QR": ("qr", 2000, lambda a, q, r: max(_distance(q @ r, a), _skew(q))),
    "`eigh`": ("eigh", 1000, lambda a, w, v: max(_distance(v * w @ v.T, a), _skew(v))),
    "SVD": ("svd", 1000, lambda a, u, s, v: max(_distance(u * s @ v, a), _skew(u), _skew(v.T))),
}

TABLE = Table()
for _dtype in "float32", "float64", "complex64":
    TABLE.add(f"Matmul, 1,024, {_dtype}", _matmul, 1024, _dtype, x64=_dtype == "float64")
for _title, (_name, _size, _residual) in _DECOMPOSITIONS.items():
    for _n, _dtype in (_size, "float64"), (256, "float32"):
        _given = _name, _n, _dtype, _residual
        TABLE.add(f"{_title}, {_n:,}, {_dtype}", _decomposition, *_given, x64=_dtype == "float64")
for _n, _dtype in (4096, "complex64"), (4097, "complex64"), (2**20, "complex128"):
    TABLE.add(f"FFT, {_n:,}, {_dtype}", _transform, _n, _dtype, x64=_dtype == "complex128")
