"""Unchanged JAX code on the backend."""

import gzip
import socket

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback

from helpers import assert_backends_agree, assert_close, normal, on_iree

X, M = np.arange(8, dtype=np.float32), normal(4, 4)
LIKE_X = jax.ShapeDtypeStruct(X.shape, X.dtype)


@pytest.mark.filterwarnings("ignore:.*backend and device argument")
def test_the_backend_by_name_takes_arrays_from_the_cpu():
    y = jax.jit(lambda x: x + 1, backend="iree")(jnp.asarray(X))
    assert y.device == jax.devices("iree")[0]
    assert_close(y, X + 1)


def test_transformations_and_control_flow():
    def last(x):
        return lax.scan(lambda c, v: (jnp.tanh(c + v), c), 0.0, x)[0]

    def grow(v):
        return lax.cond(v[0] > 1, lambda: v * 2, lambda: v + 1)

    def both(m, x):
        return jax.vmap(jax.grad(last))(m), lax.while_loop(lambda v: v.sum() < 100, grow, x)

    assert_backends_agree(both, M, X)


def test_our_rules_apply():
    def hard(m, x):
        solved = jnp.linalg.solve(m, x[:4])
        return solved, jnp.fft.rfft(x[:6]), (-2.0) ** x, jnp.sinh(x * 12) * 1j, x.at[99].set(1)

    assert_backends_agree(hard, M, X, tolerance=1e-4)


def test_composites():
    double = jax.lax.composite(lambda x: 2 * x, "my.double")
    assert_backends_agree(lambda x: (jax.lax.erf(x), jnp.arcsinh(x), double(x)), X)


def test_random_keys():
    def draw(key, other):
        return jax.random.uniform(key, (8,)), jax.random.bits(other, (8,))

    assert_backends_agree(draw, jax.random.key(0), jax.random.key(1, impl="rbg"))


def test_arrays_that_a_function_closes_over():
    weights, table = jnp.asarray(normal(8, 64)), np.arange(512, dtype=np.int32)
    assert_backends_agree(lambda x: (x @ weights, table * x[1], table), X)


def test_compiling_ahead_of_time():
    compiled = jax.jit(lambda x: x + 1).lower(on_iree(X)).compile()
    assert_close(compiled(on_iree(X)), X + 1)
    assert "f32[8]" in compiled.as_text()


def test_what_cannot_be_compiled_names_the_line():
    def foreign(x):
        return jax.ffi.ffi_call("elsewhere", LIKE_X)(x)

    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)elsewhere.*test_programs.py:\d+"):
        jax.jit(foreign)(on_iree(X))


def test_printing_in_order(capsys):
    def count(total, value):
        jax.debug.print("{}", value, ordered=True)
        return total + value, None

    summed = jax.jit(lambda x: lax.scan(count, 0.0, x)[0])
    assert [summed(on_iree(X)), summed(on_iree(X))] == [28, 28]
    jax.effects_barrier()
    assert capsys.readouterr().out.split() == list(map(str, X)) * 2


def test_callbacks_of_any_types():
    kept = []

    def host(a, b, nothing):
        kept.append(a)
        return np.asarray(a) + 1, np.asarray(b) > 2, nothing

    def program(x):
        wave = jax.pure_callback(np.sin, LIKE_X, x * 2)
        args = x.astype("u1"), x, x[:0]
        shapes = jax.eval_shape(lambda a, b, c: (a, b > 2, c), *args)
        return wave.at[0].set(5), wave, io_callback(host, shapes, *args, ordered=True)

    assert_backends_agree(program, X)
    assert_close(kept, [X.astype("u1")] * 2)


def test_a_callback_may_use_the_backend():
    def outer(x):
        return jax.pure_callback(lambda y: np.asarray(jnp.negative(on_iree(y))), x, x + 1)

    assert_close(jax.jit(outer)(on_iree(X)), -(X + 1))


def test_checks():
    def positive(x):
        checkify.check(x[0] > 0, "{} is not positive", x[0])

    error, _ = jax.jit(checkify.checkify(positive))(on_iree(X))
    assert "0.0 is not positive" in error.get()


def test_compiles_and_executions_appear_in_a_trace(tmp_path):
    def traced(x):
        return x + 1

    with jax.profiler.trace(tmp_path, create_perfetto_trace=True):
        jax.jit(traced)(on_iree(X))
    text = gzip.decompress(next(tmp_path.rglob("perfetto_trace.json.gz")).read_bytes())
    assert b"iree compile" in text and b"iree execute jit_traced" in text


def test_the_profilers_server_starts():
    with socket.socket() as free:
        free.bind(("localhost", 0))
        port = free.getsockname()[1]
    jax.profiler.start_server(port)
    try:
        assert_close(on_iree(X) + 1, X + 1)
    finally:
        jax.profiler.stop_server()
