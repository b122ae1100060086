"""A kernel may take any number of arrays, though a launch on a GPU binds 16 at most."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.compiler.plan.steps import Launch, walk

from c_programs import from_c
from helpers import (
    assert_backends_agree,
    assert_close,
    needs_vulkan,
    normal,
    run_python,
    slow,
)

FORTY = [normal(5, seed=seed) for seed in range(40)]
DTYPES = ["float32", "int8", "bool", "bfloat16", "uint32", "float16", "complex64"]


def carried(state, xs):
    def step(state, x):
        state = [0.9 * s + 0.1 * jnp.sin(state[i - 1]) + x for i, s in enumerate(state)]
        return state, state

    return lax.scan(step, state, xs)


CASES = {
    "a sum of arguments": (sum, FORTY),
    "a norm of scalars": (optax.tree.norm, list(normal(70))),
    "a loop's state": (carried, list(normal(20)), normal(6)),
    "a sum of weights": (lambda x: sum(x * w for w in FORTY), FORTY[0]),
    "mixed dtypes": (
        lambda xs: sum(x.real.astype(np.float32) for x in xs),
        [abs(9 * normal(3, seed=i)).astype(DTYPES[i % 7]) for i in range(100)],
    ),
    "many results": (lambda x, y: [jnp.exp(x) * y + i for i in range(50)], *FORTY[:2]),
    "a concatenation": (lambda xs: jnp.concatenate([2 * x for x in xs]).sum(), FORTY),
    "a sort": (lambda xs: lax.sort(xs), FORTY),
    "a reduction": (
        lambda xs: lax.reduce(xs, [0.0] * 40, lambda a, b: [*map(jnp.add, a, b)], (0,)),
        FORTY,
    ),
}


@pytest.mark.parametrize("name", [*list(CASES)[:2], *slow(*list(CASES)[2:])])
def test_on_the_host(name, on_either_route):
    report = ij.verify(*CASES[name], weights="external")
    assert report.ok, report


@pytest.mark.parametrize(
    ("count", "shape"), [(40, "b, 3"), pytest.param(100, "b, s", marks=pytest.mark.conformance)]
)
def test_with_symbolic_sizes(count, shape):
    report = ij.verify(sum, ij.like([normal(2, 3)] * count, shape=shape))
    assert report.ok, report


def test_on_the_backend():
    assert_backends_agree(sum, FORTY)


@pytest.mark.conformance
def test_from_c(tmp_path):
    assert_close(*from_c(tmp_path, sum, FORTY))


@pytest.mark.conformance
def test_on_vmvx():
    assert ij.verify(sum, FORTY, target="vmvx").ok


@needs_vulkan
@pytest.mark.conformance
def test_on_vulkan():
    code = """
        import numpy as np, iree.jax as ij
        xs = list(np.arange(200, dtype=np.float32).reshape(40, 5))
        assert ij.verify(sum, xs, target="vulkan").ok
        assert ij.verify(sum, ij.like(xs, shape="n"), target="vulkan").ok
    """
    run = run_python(code)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("name", ["a sum of arguments", "a concatenation", "a reduction"])
def test_no_launch_on_a_gpu_binds_over_16(name, plans):
    ij.export(*CASES[name], target="cuda")
    launches = [step for step in walk(plans["main"].steps) if isinstance(step, Launch)]
    assert 8 < max(len(launch.buffers) for launch in launches) <= 16


def test_a_reduction_that_a_gpu_cannot_bind_is_refused():
    def largest(xs):
        def combine(a, b):
            return [jnp.where(a[0] > b[0], x, y) for x, y in zip(a, b, strict=True)]

        return lax.reduce(xs, [-np.inf] * len(xs), combine, (0,))

    with pytest.raises(ij.CompileError, match="arrays at once, and a GPU binds 16"):
        ij.export(largest, [normal(99)] * 20, target="cuda")
