"""Decompositions and Fourier transforms: this project against jax.jit. Run it when idle."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import timing

import iree.jax as ij

ROUNDS, CALLS, SIZE = 25, 5, 256

Case = tuple[str, Callable[..., Any], tuple[Any, ...], Callable[..., float]]


def distance(actual: Any, exact: Any) -> float:
    return float(np.linalg.norm(actual - exact) / np.linalg.norm(exact))


def skew(q: Any) -> float:
    return distance(q.T @ q, np.eye(len(q)))


def cases() -> Iterator[Case]:
    """Each has a residual: the error of what it reconstructs, or of its orthogonality if worse."""
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((SIZE, SIZE), np.float32), rng.standard_normal(SIZE, np.float32)
    definite = a @ a.T / SIZE + np.eye(SIZE, dtype=np.float32)
    linalg = jnp.linalg
    yield "Cholesky", linalg.cholesky, (definite,), lambda low: distance(low @ low.T, definite)
    yield "solve", linalg.solve, (a, b), lambda x: distance(a @ x, b)
    yield "QR", linalg.qr, (a,), lambda q, r: max(distance(q @ r, a), skew(q))
    yield "eigh", linalg.eigh, (a + a.T,), lambda w, v: max(distance(v * w @ v.T, a + a.T), skew(v))
    yield "SVD", linalg.svd, (a,), lambda u, s, v: max(distance(u * s @ v, a), skew(u), skew(v))
    for size in (4096, 4097, 48_000):
        z = rng.standard_normal(2 * size, np.float32).view(np.complex64)
        exact = np.fft.fft(z.astype(np.complex128))
        yield f"FFT {size:,}", jnp.fft.fft, (z,), lambda found, exact=exact: distance(found, exact)


def measure(
    name: str, function: Callable[..., Any], args: tuple[Any, ...], residual: Callable[..., float]
) -> None:
    start = time.perf_counter()
    module = ij.export(function, *args).load()
    compile_seconds = time.perf_counter() - start
    jitted = jax.jit(function)
    rivals = {"jax": lambda: jax.device_get(jitted(*args)), "ours": lambda: module(*args)}
    theirs, ours = (
        residual(*(x.astype(np.result_type(x, np.float64)) for x in jax.tree.leaves(run())))
        for run in rivals.values()
    )
    # The threads of NumPy's BLAS spin for a while after the residuals.
    time.sleep(0.5)
    times = timing.interleaved(rivals, ROUNDS, CALLS)
    cells = [name, f"{compile_seconds:.1f}", f"{ours:.1e}", f"{ours / theirs:.1f}x"]
    cells += [timing.milliseconds(times[rival]) for rival in rivals]
    print(
        "|", " | ".join(cells), f"| {timing.ratio(times['ours'], times['jax']):.1f}x |", flush=True
    )


if __name__ == "__main__":
    print(timing.setting())
    print("| Work | Compile s | Residual | Over JAX's | `jax.jit` ms | Our ms | Time over JAX's |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["IREE_JAX_CACHE_DIR"] = empty_cache
        for case in cases():
            measure(*case)
