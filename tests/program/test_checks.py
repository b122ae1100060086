"""`equinox.error_if` becomes a check in the module."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from c_programs import run_main
from helpers import assert_close, slow

GOOD, BAD = np.float32([1, 4, 9]), np.float32([1, -4, 9])


def root(x):
    return jnp.sqrt(eqx.error_if(x, (x < 0).any(), "x is negative"))


def only_a_check_ends_it(x):
    def body(y):
        return eqx.error_if(y, y < -9, "x is negative") - 1

    return lax.while_loop(lambda y: y != 0, body, x[1])


PLACES = {
    "alone": root,
    "in a scan": lambda x: lax.scan(lambda total, y: (total + root(y), total), 0.0, x),
    "in a loop that only it ends": only_a_check_ends_it,
    "under vmap": jax.vmap(root),
    "in a loop's test": lambda x: lax.while_loop(lambda y: root(y) < 3, lambda y: y + 1, x[1]),
    "in a branch": lambda x: lax.cond(x[0] > 0, root, jnp.negative, x),
    "in a gradient": jax.grad(lambda x: root(x).sum()),
    "in a mapped loop": jax.vmap(
        lambda y: lax.fori_loop(0, y.astype(int) % 5, lambda _, z: root(z), y)
    ),
}


@pytest.mark.parametrize("place", [*list(PLACES)[:4], *slow(*list(PLACES)[4:])])
def test_a_check_raises_its_message_and_the_module_stays_usable(place):
    module = ij.export(PLACES[place], GOOD).load()
    with pytest.raises(ij.CheckError, match=r"^x is negative$"):
        module(BAD)
    assert_close(module(GOOD), jax.jit(PLACES[place])(GOOD))


def test_the_first_failure_is_told_in_its_own_words():
    odd = 'a "quote", %s, \\n, ünïcode and\na second line; ' * 20

    def guarded(x, i):
        x = eqx.branched_error_if(x, x[0] < 0, i, ["first", odd])
        x = lax.cond(x[2] < 0, lambda x: eqx.error_if(x, x[1] < 0, "branch"), lambda x: x, x)
        eqx.error_if(x, x[0] > 0, "unused, so JAX drops it")
        return eqx.error_if(x, x[2] < 0, "last")

    module = ij.export(guarded, GOOD, 0).load()
    for x, i, message in [(-GOOD, 0, "first"), (-GOOD, 1, odd), ([1, 1, -1], 0, "last")]:
        with pytest.raises(ij.CheckError) as caught:
            module(x, i)
        assert str(caught.value) == message
    assert_close(module(BAD, 0), BAD)


class Log(ij.Program):
    rows = jnp.zeros((400, 3))
    count = np.int32(0)

    def add(self, x=ij.like(GOOD)):
        self.rows = self.rows.at[self.count].add(x)
        self.count += 1
        return root(self.rows.sum(0))


@pytest.mark.parametrize("device", ["local-sync", "local-task"])
def test_a_failed_call_leaves_the_state_as_it_was(device):
    module = ij.export(Log).load(device)
    module.add(GOOD)
    with pytest.raises(ij.CheckError):
        module.add(2 * BAD)
    assert_close(module.add(3 * GOOD), np.float32([2, 4, 6]))


def test_verify_compares_failures_too():
    report = ij.verify(root, BAD)
    assert report.ok, report


def test_in_c_a_check_is_an_error_code_with_the_message(tmp_path):
    body = """
        log_t *m = log_create(NULL);
        float good[3] = {1, 4, 9}, bad[3] = {0, -5, 0}, out[3];
        assert(!log_add(m, good, out));
        assert(log_add(m, bad, out) == LOG_ERROR_CHECK);
        printf("%s", log_last_error(m)->message);
        assert(!log_add(m, (float[3]){0}, out) && out[1] == 2);
        log_destroy(m);
    """
    assert run_main(body, ij.export_c(Log, path=tmp_path / "log")) == "x is negative"


def test_in_c_a_failed_check_leaves_the_results_alone(tmp_path):
    def grow(x):
        y = jnp.cumsum(x + 1)
        return y, eqx.error_if(x[0], y[-1] > 2e5, "too large")

    body = """
        static float x[100000], y[100000], first;
        grow_t *m = grow_create(NULL);
        assert(!grow_main(m, x, y, &first) && y[1] == 2);
        x[0] = 1e6;
        assert(grow_main(m, x, y, &first) == GROW_ERROR_CHECK && y[1] == 2 && first == 0);
        grow_destroy(m);
    """
    library = ij.export_c(grow, np.zeros(100_000, np.float32), path=tmp_path / "grow")
    assert run_main(body, library) == ""


def test_a_tracer_in_an_equations_parameters_is_no_weight():
    def solve(x):
        converted = eqx.filter_closure_convert(lambda y: y * x, x)
        return jax.jit(lambda y: eqx.filter_checkpoint(converted)(y))(x)

    assert_close(ij.export(solve, GOOD).load()(GOOD), GOOD**2)
