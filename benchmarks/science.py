"""Programs on large arrays, as scientists write them. NumPy is a peer where it has the routine."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from contest import Table, Work, integers, normal
from jax import Array, lax
from jax.experimental import sparse
from jax.experimental.sparse.linalg import spsolve

TABLE = Table()


@TABLE.row("Gaussian process's gradient, 1,000 points, float64", x64=True)
def _gaussian_process() -> Work:
    def surprise(scales: Array, times: Array, seen: Array) -> Array:
        height, width, noise = jnp.exp(scales)
        covariance = height * jnp.exp(-jnp.square((times[:, None] - times) / width))
        covariance += noise * jnp.eye(len(times))
        return -jax.scipy.stats.multivariate_normal.logpdf(seen, 0 * seen, covariance)

    return Work(jax.grad(surprise), (np.zeros(3), *normal(2, 1000, dtype=float)))


@TABLE.row("Ridge regression, 1,200 features")
def _ridge() -> Work:
    def fit(x: Array, y: Array) -> Array:
        return jnp.linalg.solve(x.T @ x + 100 * jnp.eye(x.shape[1]), x.T @ y)

    return Work(fit, (normal(1500, 1200), normal(1500, 32, seed=1)))


@TABLE.row("Whitening by `eigh`, 500 features, float64", x64=True)
def _whitening() -> Work:
    def whiten(x: Array) -> Array:
        variances, axes = jnp.linalg.eigh(jnp.cov(x.T))
        return x @ (axes * lax.rsqrt(variances) @ axes.T)

    return Work(whiten, (normal(1000, 500, dtype=float),))


@TABLE.row("Singular values, 3,000 x 300")
def _singular_values() -> Work:
    return Work(jnp.linalg.svdvals, (normal(3000, 300),))


@TABLE.row("Matmul, bfloat16")
def _bfloat16() -> Work:
    return Work(jnp.matmul, tuple(normal(2, 768, 768, dtype=jnp.bfloat16)), tolerance=2e-2)


@TABLE.row("Sort, 2^20 floats")
def _sort() -> Work:
    return Work(jnp.sort, (normal(2**20),), peers={"NumPy": np.sort})


@TABLE.row("`argsort`, 2^19 floats")
def _argsort() -> Work:
    peers = {"NumPy": lambda x: x.argsort(kind="stable")}
    return Work(jnp.argsort, (normal(2**19),), peers=peers, tolerance=0)


@TABLE.row("The 16 best of 40,000 matches")
def _best_matches() -> Work:
    def search(queries: Array, catalogue: Array) -> Array:
        return lax.top_k(jnp.inner(queries, catalogue), 16)[0]

    return Work(search, (normal(48, 96), normal(40_000, 96, seed=1)))


@TABLE.row("Histogram, 2^20 values")
def _histogram() -> Work:
    def counts(module: Any) -> Any:
        return lambda x: module.histogram(x, 256, (-4, 4))[0]

    return Work(counts(jnp), (normal(2**20),), peers={"NumPy": counts(np)})


@TABLE.row("Means of 5,000 groups")
def _groups() -> Work:
    def means(x: Array, group: Array) -> Array:
        return jax.ops.segment_sum(x, group, 5000) / jnp.bincount(group, length=5000)[:, None]

    return Work(means, (normal(250_000, 24), integers(5000, 250_000)))


@TABLE.row("Column variance")
def _variance() -> Work:
    return Work(lambda x: x.var(0), (normal(2048, 512),), peers={"NumPy": lambda x: x.var(0)})


@TABLE.row("Linear recurrence by `associative_scan`")
def _recurrence() -> Work:
    def compose(first: Any, second: Any) -> Any:
        return second[0] * first[0], second[0] * first[1] + second[1]

    def states(rates: Array, inputs: Array) -> Array:
        return lax.associative_scan(compose, (jnp.exp(-abs(rates)), inputs))[1]

    return Work(states, tuple(normal(2, 2048, 384)))


@TABLE.row("Monte Carlo, 16,384 random walks")
def _random_walks() -> Work:
    def deepest_fall(seed: Array) -> Array:
        walks = jax.random.normal(jax.random.key(seed), (2**14, 100)).cumsum(1)
        return (lax.cummax(walks, 1) - walks).max(1).mean()

    return Work(deepest_fall, (np.uint32(1),))


@TABLE.row("k-means, 5 iterations")
def _k_means() -> Work:
    def cluster(centres: Array, points: Array) -> Any:
        def improve(_: int, centres: Array) -> Array:
            nearest = jnp.square(points[:, None] - centres).sum(-1).argmin(1)
            members = jax.nn.one_hot(nearest, len(centres))
            return members.T @ points / jnp.maximum(members.sum(0), 1)[:, None]

        return lax.fori_loop(0, 5, improve, centres)

    # They lie far apart, so that no rounding changes which centre is nearest.
    centres = 20 * normal(16, 32)
    return Work(cluster, (centres + 1, centres.repeat(500, 0) + normal(8000, 32)))


@TABLE.row("Image filter, 7 x 7")
def _filter() -> Work:
    return Work(jax.scipy.signal.correlate2d, (normal(900, 1200), normal(7, 7)))


@TABLE.row("Image warp, 512 x 512")
def _warp() -> Work:
    def zoom_and_shear(shear: Array, image: Array) -> Any:
        rows, columns = jnp.indices(image.shape)
        sources = [0.8 * rows + shear * columns, 0.8 * columns]
        return jax.scipy.ndimage.map_coordinates(image, sources, 1)

    return Work(zoom_and_shear, (np.float32(0.25), normal(512, 512)))


@TABLE.row("Upsampling by a transposed convolution")
def _upsampling() -> Work:
    def upsample(x: Array, taps: Array) -> Array:
        return lax.conv_transpose(x, taps, (8,), "VALID")

    return Work(upsample, (normal(1, 500, 128), normal(16, 128, 64)))


@TABLE.row("FFT, 64 x 64 x 64")
def _fft() -> Work:
    peers = {"NumPy": lambda x: abs(np.fft.fftn(x))}
    return Work(lambda x: abs(jnp.fft.fftn(x)), (normal(64, 64, 64),), peers=peers)


@TABLE.row("Quantum gates on 17 qubits")
def _gates() -> Work:
    def probabilities(gates: Array, state: Array) -> Array:
        for qubit, gate in enumerate(gates):
            state = jnp.einsum("ij,ajb->aib", gate, state.reshape(2**qubit, 2, -1))
        return jnp.square(abs(state)).ravel()

    gates = np.linalg.qr(normal(17, 2, 2, dtype="c8")).Q
    return Work(probabilities, (gates, normal(2**17, dtype="c8")))


@TABLE.row("Mixture of 8 experts, by `ragged_dot`")
def _experts() -> Work:
    def route(experts: Array, x: Array, choice: Array) -> Array:
        order, loads = choice.argsort(), jnp.bincount(choice, length=len(experts))
        return jnp.empty_like(x).at[order].set(lax.ragged_dot(x[order], experts, loads))

    return Work(route, (normal(192, 768), integers(8, 192)), jnp.asarray(normal(8, 768, 768)))


@TABLE.row("Causal attention, 2,048 tokens")
def _attention() -> Work:
    def attend(x: Array) -> Array:
        return jax.nn.dot_product_attention(*x, is_causal=True)

    return Work(attend, (normal(3, 1, 2048, 4, 64),))


@TABLE.row("SIREN")
def _siren() -> Work:
    def siren(layers: Array, x: Array) -> Array:
        for layer in layers:
            x = jnp.sin(x @ layer)
        return x

    return Work(siren, (normal(4096, 128),), jnp.asarray(normal(4, 128, 128) / 8))


@TABLE.row("Sparse matrix times 48 columns")
def _sparse_product() -> Work:
    graph = scipy.sparse.random_array((12_000, 12_000), density=0.0015, dtype="f4", rng=0).tocsr()
    matrix = sparse.BCSR.from_scipy_sparse(graph)
    return Work(lambda x: matrix @ x, (normal(12_000, 48),), peers={"SciPy": graph.dot})


@TABLE.row("`spsolve` on a grid of 100 x 100, float64", x64=True)
def _sparse_solve() -> Work:
    line = scipy.sparse.diags([-1.2, 2.0, -0.8], [-1, 0, 1], (100, 100))
    a = scipy.sparse.kronsum(line, line, "csr")
    arguments = a.data, normal(100**2, dtype=float)
    return Work(lambda data, b: spsolve(data, a.indices, a.indptr, b), arguments, tolerance=1e-9)
