"""Functions that `jax.export` saved for the CPU keep JAX's meaning inside ours, or are refused."""

import dataclasses
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.export import DisabledSafetyCheck, symbolic_shape
from jax.extend.mlir import serialize_portable_artifact
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

import iree.jax as ij
from iree.jax.lowering import internals
from iree.jax.lowering.lower import lower

from helpers import assert_backends_agree, assert_close, assert_matches_jax, normal, on_iree

X = normal(5, 3)
OUT_OF_RANGE = np.int32([0, 4, 5, 1000, -1000])
UNCHECKED = [DisabledSafetyCheck.platform()]


def save(function, *args, platforms=("cpu",), **options):
    return jax.export.export(jax.jit(function), platforms=platforms, **options)(*args)


def any_rows(spec="b, 3", **options):
    return jax.ShapeDtypeStruct(symbolic_shape(spec, **options), np.float32)


def lowered(function, *args):
    return lower(jax.make_jaxpr(function)(*args)).stablehlo


def assert_keeps_meaning(function, *args, tolerance=1e-5, **options):
    module = ij.export(save(function, *args, **options).call, *args).load()
    assert_close(module(*args), jax.jit(function)(*args), tolerance)


def edited(saved, old, new):
    """As another producer of StableHLO might have written it."""
    text = saved.mlir_module()
    assert old in text
    with internals.new_ir_context():
        module = ir.Module.parse(text.replace(old, new))
        data = serialize_portable_artifact(module, stablehlo.get_current_version(), True)
    return dataclasses.replace(saved, mlir_module_serialized=data)


def out_of_range(x, i):
    window = lax.dynamic_slice(x, (i[4], i[3]), (2, 2), allow_negative_indices=False)
    return x[i], x.at[i].add(1), window


def test_indices_out_of_range_with_the_platform_check_disabled():
    assert_keeps_meaning(out_of_range, X, OUT_OF_RANGE, disabled_checks=UNCHECKED)


def test_large_constants_become_weights(tmp_path):
    w = normal(3, 100)
    saved = save(lambda x: lax.map(lambda row: jnp.tanh(row @ w), x), X)

    def twice(x):
        return saved.call(x) + saved.call(2 * x)

    ij.export(twice, X, weights="external").save(tmp_path / "m.vmfb")
    assert_close(ij.load(tmp_path / "m.vmfb")(X), twice(X))
    assert len(ij.inspect(tmp_path / "m.vmfb").weights) == 1


def test_on_the_backend():
    assert_backends_agree(save(out_of_range, X, OUT_OF_RANGE).call, X, OUT_OF_RANGE)


def test_several_platforms_symbolic_shapes_and_nesting():
    def function(x):
        chosen = lax.platform_dependent(x, cpu=jnp.cumsum, default=jnp.ravel)
        return jnp.linalg.cholesky(x.T @ x) / x.shape[0], chosen

    inner = save(function, any_rows(), platforms=("cuda", "cpu"))
    outer = save(lambda x: inner.call(x[1:]), X, platforms=("cpu", "cuda"))
    assert_matches_jax(lambda x: (inner.call(x), outer.call(x)), X)


def test_keys_unused_arguments_and_the_gradient():
    def function(x, unused, key, i):
        return jnp.sin(x[i]) * jax.random.uniform(key), jax.random.split(key)

    saved = save(function, X, X, jax.random.key(0), OUT_OF_RANGE)

    def loss(x, seed):
        y, keys = saved.call(x, x, jax.random.key(seed), OUT_OF_RANGE)
        return y.sum(), jax.random.key_data(keys)

    assert_matches_jax(jax.value_and_grad(loss, has_aux=True), X, np.int32(3))


def test_a_branch_out_of_range_is_the_last():
    saved = save(lambda i, x: lax.switch(i, [jnp.sin, jnp.cos, jnp.abs], x), np.int32(0), X)
    saved = edited(saved, "dense<0> : tensor<i32>", "dense<-9> : tensor<i32>")
    assert_matches_jax(saved.call, np.int32(-1), X)


@pytest.mark.parametrize(
    ("function", "absent"),
    [
        (lambda x: lax.cumsum(x, reverse=True), "stablehlo.reduce_window"),
        (lambda x: (lax.cumprod(x, 1), lax.cumlogsumexp(x)), "stablehlo.reduce_window"),
        (lambda x: (lax.cummax(x.astype("u1")), lax.cummin(x * 1j)), "stablehlo.reduce_window"),
        (lambda x: (jnp.argsort(x), jnp.lexsort((x * 1j, x > 0))), "stablehlo.sort"),
        (lambda x: (lax.top_k(x, 2), lax.approx_min_k(x, 2)), "stablehlo.sort"),
    ],
)
def test_what_iree_is_slow_at_reaches_our_kernels(function, absent):
    text = lowered(save(function, X).call, X)
    assert "iree_jax.kernel" in text and absent not in text


def test_a_long_sum_is_taken_in_blocks():
    x = jax.ShapeDtypeStruct((2**20,), np.float32)
    assert "optimization_barrier" in lowered(save(jnp.sum, x).call, x)


def test_one_that_was_saved_for_the_backend():
    checks = [DisabledSafetyCheck.custom_call("iree_jax.kernel")]
    on_iree(X)
    saved = save(jnp.sort, X, platforms=["iree"], disabled_checks=checks)
    assert_close(jax.jit(saved.call)(on_iree(X)), np.sort(X))


def foreign(x):
    return jax.ffi.ffi_call("foreign", jax.typeof(x))(x)


def raw_lu(x, **layouts):
    results = x, np.int32([0] * 3), np.int32(0)
    return jax.ffi.ffi_call("lapack_sgetrf_ffi", results, **layouts)(x)


BY_COLUMNS = {"input_layouts": [(1, 0)], "output_layouts": [(1, 0), None, None]}
REFUSED = {
    "`foreign` is not": lambda: save(
        foreign, X, disabled_checks=[DisabledSafetyCheck.custom_call("foreign")]
    ),
    "`stablehlo.rng` is not": lambda: save(lambda x: lax.rng_uniform(x[0, 0], x[0, 1], (2,)), X),
    "`stablehlo.sort` .* comparator": lambda: edited(save(jnp.sort, X), "LT", "GT"),
    "`stablehlo.scatter` .* combining": lambda: edited(
        save(lambda x: x.at[0].mul(2), X), "stablehlo.multiply", "stablehlo.divide"
    ),
    "`stablehlo.abs` .* attribute `new`": lambda: edited(
        save(lax.abs, X), "abs %arg0", "abs %arg0 {new}"
    ),
    "`lapack_sgetrf_ffi` .* by columns": lambda: save(raw_lu, X),
    "`lapack_sgetrf_ffi` .* `info`": lambda: save(lambda x: raw_lu(x, **BY_COLUMNS), X),
    "the code is for tpu": lambda: save(jnp.sin, X, platforms=["tpu"]),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals_name_the_operation_and_the_line(reason):
    saved = REFUSED[reason]()
    with pytest.raises(ij.CompileError, match=reason) as error:
        line = sys._getframe().f_lineno + 1
        ij.export(lambda x: saved.call(x), X)
    assert f"{__file__}:{line}" in str(error.value).replace('", line ', ":")


def test_a_refusal_on_the_backend():
    with pytest.raises(ij.CompileError, match=r"`call_exported`.*`stablehlo\.rng`"):
        jax.jit(REFUSED["`stablehlo.rng` is not"]().call)(on_iree(X))


def test_sizes_stay_symbolic():
    def function(x):
        rows = x.shape[0]
        halves = x[: (rows - 1) // 2 * 2 + 1 : 2], jnp.pad(x, ((rows % 3, 1), (0, 0)))
        window = lax.dynamic_slice_in_dim(x, jnp.argmax(x[:, 0]), (rows + 1) // 2)
        last = lax.scan(lambda total, row: (total + row,) * 2, x[0], x)[1]
        return halves, window, last, jnp.cumsum(x, 0) / rows, jnp.arange(2 * rows), x.ravel()

    saved = jax.export.deserialize(save(function, any_rows()).serialize())
    module = ij.export(lambda x: saved.call(jnp.vstack([x, x[:1]])), any_rows("n, 3")).load()
    for rows in (1, 4, 7):
        x = normal(rows, 3)
        assert_close(module(x), function(np.vstack([x, x[:1]])))


def test_shape_assertions_hold():
    saved = edited(save(jnp.sin, any_rows()), "compare GE", "compare LT")
    with pytest.raises(ij.CompileError, match="Expected value >= 1 for dimension variable 'b'"):
        ij.export(saved.call, X)


def constants(x):
    rng = np.random.default_rng(0)
    dtypes = ["bool", "uint8", "int16", "uint32", "float16", "float32", "complex64"]
    dtypes += [jnp.bfloat16, jnp.float8_e4m3fn, jnp.int4]
    arrays = [rng.uniform(0, 7, n).round(1).astype(t) for t in dtypes for n in (1, 3, 200)]
    arrays += [np.array([np.nan, -np.inf, -0.0, -1.5], t) for t in (jnp.bfloat16, np.complex64)]
    arrays += [np.full(4, -3, jnp.int4), np.full(4, 2 - 1j, np.complex64), np.int8([-3] * 4)]
    return (
        jnp.concatenate([lax.optimization_barrier(a).astype("complex64") for a in arrays]) + x[0, 0]
    )


def scatters(x):
    i, z = np.int32([1, 1, 9]), x + 1j * x[::-1]
    flags = (x > 0).at[i]
    return (
        *(x.at[i].apply(lambda v: v * v + 1), x.at[i].subtract(x[:3]), z.at[i].max(z[2:])),
        *(flags.max(x[:3] < 0), flags.min(x[:3] < 0), flags.set(True)),
    )


def windows(x):
    def pool(x):
        return lax.reduce_window(x, np.inf, lax.min, (2, 2), (2, 1), "SAME")

    # Like a running sum, but for its start, its stride or its dilation.
    padding = (4, 0), (0, 0)
    return (
        jax.grad(lambda x: (pool(x) ** 2).sum())(x),
        lax.reduce_window(x, np.float32(0), lax.max, (5, 1), (1, 1), padding),
        lax.reduce_window(x, np.float32(0), lax.add, (5, 1), (2, 1), padding),
        lax.reduce_window(x, np.float32(0), lax.add, (5, 1), (1, 1), padding, (2, 1)),
    )


def failing_decompositions(x):
    a, broken = x.T @ x, jnp.full((3, 3), x[0, 0] * np.nan)
    return (
        jnp.linalg.cholesky(jnp.stack([a, -a])),
        lax.linalg.lu(jnp.stack([a, a * 0])),
        jnp.linalg.eigvalsh(jnp.stack([a, broken])),
        jnp.linalg.svd(jnp.stack([a, broken]), compute_uv=False),
    )


def other_decompositions(x):
    z = x[:3] + 1j * x[2:]
    t, q = lax.linalg.schur(x[:3])
    values, vectors = jnp.linalg.eig(x[:3])
    return (
        q @ t @ q.T,
        abs(x[:3] @ vectors - vectors * values) < 1e-4,
        lax.linalg.hessenberg(x[:3]),
        lax.linalg.tridiagonal(x.T @ x),
        jnp.linalg.qr(z),
        lax.linalg.triangular_solve(z, z, transpose_a=True, conjugate_a=True),
    )


def annotated(x):
    mesh = jax.make_mesh((1,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
    x = lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P("i")))
    return lax.composite(lambda x: jnp.sin(x) * 2, "a.users")(x)


def converted_constant(x):
    return jax.jit(lambda c: c.astype("uint8") + (x > 0))(np.float32(300))


@pytest.mark.conformance
@pytest.mark.parametrize(
    "function",
    [
        *(constants, scatters, windows, failing_decompositions, other_decompositions),
        *(annotated, converted_constant),
    ],
)
def test_forms_that_the_corpus_lacks(function):
    assert_keeps_meaning(function, X, tolerance=1e-4)


@pytest.mark.conformance
def test_one_that_computes_in_64_bits_where_they_are_off():
    def function(x):
        wide = x.astype("float64") + 1e9 + np.linspace(0, 1, 3)
        return (jnp.sort(jnp.cumsum(wide, 0), 1)[jnp.argsort(x[:, 0])] % 1000).astype("float32")

    with jax.enable_x64(True):
        saved, expected = save(function, X), jax.jit(function)(X)
    assert_close(ij.export(saved.call, X).load()(X), expected)
