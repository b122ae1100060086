"""Products with sparse matrices, and `spsolve`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax import lax
from jax.experimental import sparse
from jax.experimental.sparse.linalg import spsolve

import iree.jax as ij
from iree.jax.compiler import choices
from iree.jax.lowering import internals
from iree.jax.lowering.primitives.sparse import fronts

from helpers import (
    assert_backends_agree,
    assert_close,
    assert_matches_jax,
    call_in_new_process,
    needs_vulkan,
    normal,
    slow,
)

SHAPE = 37, 23
RNG = np.random.default_rng(0)
# With duplicates, indices that count from the end, and some outside the matrix on either side.
PLACES = np.stack([RNG.integers(-n - 2, n + 2, 150, np.int32) for n in SHAPE], 1)
# With empty rows, and ten entries of padding.
STARTS = np.int32([0, *np.sort(RNG.integers(0, 140, SHAPE[0] - 1)), 140])
COLUMNS = np.int32([*RNG.integers(0, SHAPE[1], 140), *[SHAPE[1]] * 10])
PATTERNS = {sparse.BCOO: (PLACES,), sparse.BCSR: (COLUMNS, STARTS)}


def numbers(*shape, dtype=np.float32, seed=0):
    real, imaginary = 3 * normal(2, *shape, seed=seed)
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def check(function, pattern, *args, is_known, **options):
    """`function` takes the pattern first."""
    if is_known:
        function, pattern = (lambda _, *args, f=function, p=pattern: f(p, *args)), ()
    artifact = ij.export(function, pattern, *args, **options)
    assert_close(artifact.load()(pattern, *args), jax.jit(function)(pattern, *args), 2e-4)


def product_and_gradients(kind):
    def function(pattern, data, x):
        y, pull = jax.vjp(lambda data, x: kind((data, *pattern), shape=SHAPE) @ x, data, x)
        return y, pull(y / 16)

    return function


either_pattern = pytest.mark.parametrize("is_known", [True, False], ids=["known", "given"])


@either_pattern
@pytest.mark.parametrize("kind", PATTERNS)
@pytest.mark.parametrize("width", [(), (70,), *slow((1,), (5,), (3, 4), (129,))], ids=str)
def test_a_product_and_its_gradients(kind, width, is_known):
    def function(pattern, data, x):
        matrix = kind((data, *pattern), shape=SHAPE)
        multiply = sparse.bcoo_dot_general if kind is sparse.BCOO else sparse.bcsr_dot_general
        return multiply(matrix, x, dimension_numbers=(([1], [0]), ([], [])))

    function = function if len(width) > 1 else product_and_gradients(kind)
    check(function, PATTERNS[kind], numbers(150), numbers(23, *width), is_known=is_known)


@either_pattern
@pytest.mark.parametrize("dtype", slow("complex64", "complex128", "float64", "int32", "uint8"))
def test_other_dtypes(dtype, is_known):
    def function(pattern, data, x):
        matrix = sparse.BCOO((data, *pattern), shape=SHAPE)
        return matrix @ x, matrix @ x[:, 0]

    with jax.enable_x64(dtype in ("float64", "complex128")):
        data, x = (abs(numbers(*s)).astype(dtype) for s in ((150,), (23, 70)))
        data, x = (data * (1 + 2j), x * (2 - 1j)) if "complex" in dtype else (data, x)
        check(function, (PLACES.astype(np.int8),), data, x, is_known=is_known)


@pytest.mark.conformance
@either_pattern
def test_bfloat16_is_summed_in_float32(is_known):
    def function(pattern, data, x):
        return sparse.BCOO((data, *pattern), shape=SHAPE) @ x

    data, x = (np.sign(numbers(*s)).astype(jnp.bfloat16) for s in ((150,), (23, 40)))
    check(function, (PLACES,), data, x, is_known=is_known)


@either_pattern
def test_what_is_not_finite_reaches_only_its_own_rows(is_known):
    data, x = numbers(150), numbers(23)
    data[[3, 40, 77]], x[[0, 22]] = (np.nan, np.inf, -np.inf), (np.inf, np.nan)
    check(product_and_gradients(sparse.BCOO), (PLACES,), data, x, is_known=is_known)


@pytest.mark.conformance
@either_pattern
def test_vmap_and_a_dense_operand_on_the_left(is_known):
    def function(pattern, data, xs):
        matrix = sparse.BCOO((data, *pattern), shape=SHAPE)
        return jax.vmap(matrix.__matmul__)(xs), xs @ matrix.T

    check(function, (PLACES,), numbers(150), numbers(6, 23), is_known=is_known)


@pytest.mark.conformance
@pytest.mark.parametrize("layout", [{"n_batch": 1}, {"n_dense": 1}, {"nse": 0}], ids=str)
def test_other_layouts(layout):
    matrix = sparse.BCOO.fromdense(numbers(5, 4) * (numbers(5, 4, seed=1) > 0), **layout)
    assert_matches_jax(lambda x: x @ matrix, numbers(3, 5), tolerance=1e-4)


@either_pattern
@pytest.mark.parametrize("width", [(), (40,)], ids=str)
def test_threads_share_a_product(width, is_known, patch_compiler):
    patch_compiler(choices, "WORKGROUP", 9 * choices.SPARSE_LINE)
    patch_compiler(choices, "FEWEST_ENTRIES_OF_A_PART", 1)
    patch_compiler(choices, "ENTRIES_PER_PARTIAL_ROW", 1)
    patch_compiler(choices, "SMALLEST_SORTED_RESULT", 0)
    function = product_and_gradients(sparse.BCOO)
    check(function, (PLACES,), numbers(150), numbers(23, *width), is_known=is_known)


def test_no_array_holds_all_the_products(plans):
    def function(data, places, x):
        return sparse.BCOO((data, places), shape=(50, 50)) @ x

    for width in (), (24,):
        ij.export(function, numbers(40_000), np.zeros((40_000, 2), "i4"), numbers(50, *width))
        assert sum(plans["main"].regions) < 4 * 40_000 * np.prod(width) / 4


def test_row_starts_outside_the_entries_read_no_other_memory():
    def function(starts):
        return sparse.BCSR((np.ones(3, "f4"), np.int32([0, 1, 1]), starts), shape=(3, 2)) @ x

    x, starts = np.float32([1, 10]), np.int32([-(2**30), 1, 2**30, 0])
    assert_close(ij.export(function, starts).load()(starts), np.float32([1, 20, 0]))


@pytest.mark.parametrize("kind", [sparse.BCOO, *slow(sparse.BCSR)])
@pytest.mark.parametrize("width", ["3", *slow("k")])
def test_dynamic_sizes(kind, width):
    def function(data, x, *pattern):
        return kind((data, *pattern), shape=SHAPE) @ x

    shapes = ["n", f"23, {width}", *(["n, 2"] if kind is sparse.BCOO else ["n", "38"])]
    args = numbers(150), numbers(23, 3 if width == "3" else 85), *PATTERNS[kind]
    module = ij.export(function, *ij.like(args, shape=tuple(shapes))).load()
    assert_close(module(*args), jax.jit(function)(*args), 1e-4)


def test_a_pattern_is_known_inside_calls_loops_and_solvers():
    def function(pattern, data, b):
        a = sparse.BCOO((data / 20, *pattern), shape=SHAPE)
        step = jax.jit(jax.checkpoint(lambda x: a.T @ (a @ x) + 5 * x))
        x = lax.scan(lambda x, _: (step(x), None), b, length=2)[0]
        return jax.scipy.sparse.linalg.cg(step, lax.cond(b[0] > 0, step, abs, x))[0]

    seen = []

    def spy(traced, rules, lower=internals.lower_with_rules):
        seen.append(str(module := lower(traced, rules)))
        return module

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(internals, "lower_with_rules", spy)
        check(function, (PLACES,), numbers(150), numbers(23), is_known=True)
    assert "sparse_matmul" in seen[0] and "sparse_scatter" not in seen[0]


def test_a_pattern_that_a_loop_changes_is_not_known():
    def function(data, x):
        def step(places, _):
            return places + 1, sparse.BCOO((data, places), shape=SHAPE) @ x

        return lax.scan(step, jnp.asarray(PLACES), length=3)[1]

    assert_matches_jax(function, numbers(150), numbers(23), tolerance=1e-4)


def grid(side, dtype=np.float32):
    line = scipy.sparse.diags([-1.3, 2.5, -0.7], [-1, 0, 1], (side, side))
    return scipy.sparse.kronsum(line, line, "csr").astype(dtype)


def needing_pivots(n, seed):
    """Well conditioned, with rows in any order, and tiny entries where others would be pivots."""
    rng = np.random.default_rng(seed)
    tiny, small = (scipy.sparse.random(n, n, 2 / n, rng=rng) for _ in range(2))
    shuffled = (4 * scipy.sparse.eye(n) + small).tocsr()[rng.permutation(n)]
    return (shuffled + 1e-20 * (tiny + scipy.sparse.eye(n))).tocsr().astype(np.float32)


def solution(pattern, data, b):
    return spsolve(data, *pattern, b)


def solution_and_gradients(pattern, data, b):
    x, pull = jax.vjp(lambda data, b: solution(pattern, data, b), data, b)
    return x, pull(b)


def check_solve(a, is_known, function=solution, **options):
    b = numbers(a.shape[0], dtype=a.dtype)
    check(function, (a.indices, a.indptr), a.data, b, is_known=is_known, **options)


@either_pattern
def test_a_solve_that_needs_pivoting_and_its_gradients(is_known):
    check_solve(needing_pivots(90, 0), is_known, solution_and_gradients)


MATRICES = {
    "grid": lambda: grid(24),
    "one": lambda: scipy.sparse.csr_array(np.float32([[2]])),
    "triangular": lambda: scipy.sparse.triu(grid(9), format="csr"),
    "full": lambda: scipy.sparse.csr_array(normal(41, 41) + 9 * np.eye(41, dtype="f4")[::-1]),
    "constrained": lambda: scipy.sparse.bmat(
        [[grid(8), np.ones((64, 1))], [np.ones((1, 64)), None]], "csr", np.float32
    ),
    "complex": lambda: (needing_pivots(60, 1) + 0.5j * needing_pivots(60, 2)).astype("c8"),
    "large": lambda: needing_pivots(700, 3),
}


@pytest.mark.parametrize("name", ["grid", *slow(*list(MATRICES)[1:])])
def test_a_solve_with_a_known_pattern(name):
    check_solve(MATRICES[name](), is_known=True)


@pytest.mark.conformance
def test_a_large_solve_has_a_residual_like_superlus():
    a, b = grid(120, np.float64), normal(120**2, dtype=np.float64)
    a.data = normal(a.nnz, dtype=np.float64)
    with jax.enable_x64(True):
        args = a.data, b
        x = ij.export(lambda *xs: solution((a.indices, a.indptr), *xs), *args).load()(*args)
    ours, theirs = (abs(a @ y - b).max() for y in (x, scipy.sparse.linalg.spsolve(a, b)))
    assert ours < 4 * theirs


@either_pattern
@pytest.mark.filterwarnings("ignore:Matrix is exactly singular")
def test_duplicates_padding_and_singular_values(is_known):
    pattern = np.int32([1, 0, 1, 0, 1, 2]), np.int32([0, 3, 5])
    given = () if is_known else pattern

    def function(data, *given):
        return solution(given or pattern, data, jnp.float32([1, 2]))

    module = ij.export(function, np.ones(6, "f4"), *given).load()
    assert_close(module(np.float32([1, 0, 3, 2, 0, 7]), *given), np.float32([1, 0.25]))
    assert np.isnan(module(np.float32([1, 1, 1, 2, 4, 7]), *given)).all()


def test_a_pattern_that_is_always_singular_gives_nan():
    pattern, ones = (np.int32([0, 0]), np.int32([0, 1, 2])), np.ones(2, "f4")
    assert np.isnan(ij.export(lambda x: solution(pattern, x, x), ones).load()(ones)).all()


def test_the_order_reduces_the_fill():
    a = grid(60).tocoo()
    shuffled = np.random.default_rng(0).permutation(3600)
    assert fronts.plan(shuffled[a.row], shuffled[a.col], 3600).factor_size < 90 * 3600


def test_what_a_solve_refuses(monkeypatch):
    def export(pattern, data, b):
        ij.export(lambda data, b: solution(pattern, data, b), data, b)

    a, ones = grid(3), np.ones(9, "f4")
    with pytest.raises(ij.CompileError, match=r"(?s)`spsolve`.*outside the matrix.*test_sparse"):
        export((a.indices + 1, a.indptr), a.data, ones)
    with pytest.raises(ij.CompileError, match="`indptr` must rise"):
        export((a.indices, a.indptr[::-1]), a.data, ones)
    with pytest.raises(ij.CompileError, match="not int32"):
        export((a.indices, a.indptr), a.indices, np.int32(ones))
    with pytest.raises(ij.CompileError, match="up to 8,192 unknowns, and it has 8193"):
        ij.export(spsolve, a.data, a.indices, np.zeros(8194, "i4"), np.ones(8193, "f4"))
    monkeypatch.setattr(fronts, "MOST_FACTOR_ELEMENTS", 20)
    with pytest.raises(ij.CompileError, match="more than 20 elements"):
        export((a.indices, a.indptr), a.data, ones)


def everything(data, x):
    a = needing_pivots(23, 0)
    given = (PLACES + (x[0, 0] > 99),)
    return (
        [product_and_gradients(sparse.BCOO)(p, data, x) for p in ((PLACES,), given)],
        sparse.BCOO((data, *given), shape=SHAPE) @ x[:, 0],
        solution((a.indices, a.indptr), a.data * data[0], x[:, 0]),
    )


@pytest.mark.conformance
@pytest.mark.parametrize("target", ["vmvx", ij.Target("host", cpu="haswell")], ids=str)
def test_other_targets(target, patch_compiler):
    patch_compiler(choices, "SMALLEST_SORTED_RESULT", 0)
    assert_matches_jax(everything, numbers(150), numbers(23, 70), tolerance=2e-4, target=target)


@needs_vulkan
def test_on_vulkan(tmp_path):
    args = numbers(150), numbers(23, 20)
    found = call_in_new_process(ij.export(everything, *args, target="vulkan"), args, tmp_path)
    assert_close(found, jax.jit(everything)(*args), 2e-4)


@pytest.mark.conformance
def test_on_the_backend():
    assert_backends_agree(everything, numbers(150), numbers(23, 20), tolerance=2e-4)
