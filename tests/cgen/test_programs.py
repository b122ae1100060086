"""State, control flow, dtypes and threads, called from C."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.compiler import choices

from c_programs import from_c, results_of, run_main
from helpers import ROOT, assert_close, normal

X = normal(8, 32)
W = normal(32, 32, seed=1) / 8
FIRST = {"a": normal(8, 32, seed=2), "b": normal(8, 32, seed=3), "log": normal(4, 32), "at": 0}


def write(state, x):
    log = lax.dynamic_update_slice(state["log"], x[:1] @ W, (state["at"] % 4, 0))
    return state | {"log": log, "at": state["at"] + 1}, log.sum(0)


def keep(state, x):
    return state | {"a": x, "b": state["a"]}, state["b"]


def rotate(state, x):
    def turn(carried):
        count, (a, b, c) = carried
        return count + 1, (b, c, lax.cond(count % 2, lambda: a + jnp.sign(a), lambda: c))

    first = 0, (state["a"], state["b"], x)
    _, (a, b, c) = lax.while_loop(lambda carried: carried[0] < state["at"], turn, first)
    return state | {"a": a, "b": b}, c


class Machine(ij.Program):
    state = FIRST | {"at": np.int32(0)}

    def _apply(self, function, x):
        self.state, result = function(self.state, x)
        return result

    def write(self, x=ij.like(X)):
        return self._apply(write, x)

    def keep(self, x=ij.like(X)):
        return self._apply(keep, x)

    def rotate(self, x=ij.like(X)):
        return self._apply(rotate, x)


@pytest.mark.usefixtures("as_if_large")
def test_any_order_of_calls_keeps_the_state_without_allocating(patch_compiler, tmp_path):
    patch_compiler(choices, "MOST_LOOP_OPERATIONS", 0)
    library, state, calls = ij.export_c(Machine, path=tmp_path / "machine"), FIRST, []
    assert "while (true)" in library.source.read_text()
    functions = {function.__name__: jax.jit(function) for function in (write, keep, rotate)}
    for seed, name in enumerate(np.random.default_rng(0).choice(list(functions), 40)):
        x = normal(*X.shape, seed=seed)
        state, result = functions[name](state, x)
        calls.append((name, (), x, result))
    assert_close(results_of(library, calls), [call[-1] for call in calls], 1e-4)


def test_results_may_overlap_arguments_and_each_other(tmp_path):
    library = ij.export_c(lambda x: (x[::-1], -x[::-1]), normal(500), path=tmp_path / "m")
    body = """
    static float memory[3000];
    m_t *m = m_create(NULL);
    int starts[] = {0, 500, 501, 999, 1000, 1001, 1499, 1500, 2500};
    for (int a = 0; a < 9; a++)
      for (int b = 0; b < 9; b++) {
        float *x = memory + 1000, *first = memory + starts[a], *second = memory + starts[b];
        for (int i = 0; i < 500; i++) x[i] = (float)i;
        assert(!m_main(m, x, first, second));
        for (int i = 0; i < 500; i++) {
          bool is_covered = first + i >= second && first + i < second + 500;
          assert(second[i] == (float)(i - 499) && (is_covered || first[i] == (float)(499 - i)));
        }
      }
    m_destroy(m);
    """
    run_main(body, library)


def test_an_empty_array_may_be_null(tmp_path):
    def function(x, rest):
        return jnp.concatenate([x, rest]).sum(), 2 * rest

    examples = ij.like(X[0], shape="n"), ij.like(X[0], shape="n - 1")
    body = """
    m_t *m = m_create(NULL);
    float x[2] = {3, 4}, total, doubled;
    assert(!m_main(m, 1, x, NULL, &total, NULL) && total == 3);
    assert(m_main(m, 2, x, NULL, &total, &doubled) == M_ERROR_ARGUMENT);
    assert(!m_main(m, 2, x, x, &total, &doubled) && total == 10 && doubled == 6);
    m_destroy(m);
    """
    run_main(body, ij.export_c(function, *examples, path=tmp_path / "m"))


def test_every_dtype_as_argument_weight_constant_and_result(tmp_path):
    names = "bool", "int8", "uint16", "uint32", "float16", "bfloat16", "float8_e5m2", "complex64"
    arrays = [jnp.arange(3).astype(name) for name in names]

    def function(xs, key, empty):
        chosen = [jnp.where(xs[0], x, w[::-1]) for x, w in zip(xs, arrays, strict=True)]
        constants = jnp.array([1, 2, 3], jnp.bfloat16), jnp.array([1j, 2, 3])
        return chosen, arrays, constants, jax.random.split(key), empty, xs[1][0]

    args = arrays, jax.random.key(1), np.zeros((0, 2), np.float32)
    assert_close(*from_c(tmp_path, function, *args, weights="external"), 0)


@pytest.mark.parametrize("function", [lambda x: x, lambda x: None], ids=["identity", "nothing"])
def test_a_program_without_kernels(function, tmp_path):
    assert_close(*from_c(tmp_path, function, X), 0)


def test_narrow_weights_and_static_arguments(tmp_path):
    w = 127 * np.sign(normal(32, 64))

    def function(x, power):
        return (x @ w) ** power

    options = {"path": tmp_path / "m", "weights": "external", "static_argnames": "power"}
    library = ij.export_c(function, X, power=2, weight_dtype="int8", **options)
    assert library.weights.stat().st_size < w.nbytes / 3
    assert "with power=2" in library.header.read_text()
    expected = function(np.round(X), 2)
    assert_close(results_of(library, [("main", (), np.round(X), expected)]), expected)


def test_threads_and_the_callers_float_mode_change_no_result(tmp_path):
    w = normal(256, 512)
    library = ij.export_c(
        lambda x, tiny: (jnp.tanh(x @ w), tiny * 2), normal(128, 256), X[0], path=tmp_path / "m"
    )
    before = f"""
    #include <fenv.h>
    #include "{ROOT}/examples/c/pool.c"
    static size_t tasks;
    static void backwards(void *context, m_task_t *task, void *work, size_t count) {{
      assert(context == &tasks && fegetround() == FE_UPWARD);
      for (tasks += count; count--;) task(work, count);
    }}
    static float x[128 * 256], tiny[32] = {{1e-40f}}, out[3][128 * 512], doubled[32];
    """
    body = """
    for (int i = 0; i < 128 * 256; i++) x[i] = (float)(i % 17 - 8) / 300;
    m_t *m = m_create(NULL);
    assert(!m_main(m, x, tiny, out[0], doubled));
    fesetround(FE_UPWARD);
    m_set_parallel_for(m, backwards, &tasks);
    assert(!m_main(m, x, tiny, out[1], doubled) && tasks > 1);
    pool_t *pool = pool_create(3);
    m_set_parallel_for(m, pool_parallel_for, pool);
    for (int i = 0; i < 20; i++) assert(!m_main(m, x, tiny, out[2], doubled));
    assert(!memcmp(out[0], out[1], sizeof *out) && !memcmp(out[0], out[2], sizeof *out));
    printf("%d %d %g", fegetround() == FE_UPWARD, tiny[0] * 2 > 0, doubled[0]);
    pool_destroy(pool);
    m_destroy(m);
    """
    assert jax.jit(lambda tiny: tiny * 2)(np.float32(1e-40)) == 0
    assert run_main(body, library, before=before) == "1 1 0"
