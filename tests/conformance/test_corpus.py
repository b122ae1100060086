"""Ordinary JAX programs give JAX's answers, and leave their arguments alone."""

import jax
import numpy as np
import pytest

import iree.jax as ij

from c_programs import from_c
from conformance.cases import CASES
from helpers import assert_close, on_iree, sliced


@pytest.mark.conformance
@pytest.mark.parametrize("name", CASES)
def test_case(name):
    with jax.enable_x64(name.startswith("x64/")):
        function, args = CASES[name]()
        before = jax.tree.map(np.copy, args)
        actual, expected = ij.export(function, *args).load()(*args), jax.jit(function)(*args)
    assert_close(args, before, 0)
    assert_agree(actual, expected)


@pytest.mark.conformance
@pytest.mark.parametrize("name", sliced(CASES, 9))
def test_case_as_if_its_arrays_were_large(name, as_if_large):
    test_case(name)


@pytest.mark.conformance
@pytest.mark.parametrize("name", sliced(CASES, 9))
def test_case_through_the_backend(name):
    with jax.enable_x64(name.startswith("x64/")):
        function, args = CASES[name]()
        expected, ours = jax.jit(function)(*args), on_iree(args)
        with jax.default_device(jax.devices("iree")[0]):
            actual = jax.jit(function)(*ours)
        assert_close(ours, jax.device_put(args), 0)
    assert all(x.device.platform == "iree" for x in jax.tree.leaves(actual))
    assert_agree(actual, expected)


@pytest.mark.conformance
@pytest.mark.parametrize("name", sliced(CASES, 9))
def test_case_inside_a_loop(name):
    """There the operations become part of one kernel, where it can run them all."""
    with jax.enable_x64(name.startswith("x64/")):
        function, args = CASES[name]()
        stacked = jax.tree.map(lambda x: np.stack([x, x]), args)

        def twice(stacked):
            return jax.lax.map(lambda args: function(*args), stacked)

        assert_agree(ij.export(twice, stacked).load()(stacked), jax.jit(twice)(stacked))


@pytest.mark.conformance
@pytest.mark.parametrize("name", sliced(CASES, 9))
def test_case_from_c(name, tmp_path):
    with jax.enable_x64(name.startswith("x64/")):
        function, args = CASES[name]()
        assert_agree(*from_c(tmp_path, function, *args))


def assert_agree(actual, expected):
    for ours, theirs in zip(leaves_by_path(actual), leaves_by_path(expected), strict=True):
        assert_close(ours, theirs, 1e-1 if theirs.dtype.itemsize == 2 else 1e-3)


def leaves_by_path(tree):
    """A module returns other containers, in which JAX would order the leaves differently."""

    def key(entry):
        return str(next(getattr(entry, f) for f in ("key", "name", "idx") if hasattr(entry, f)))

    keyed = jax.tree.leaves_with_path(tree)
    return [leaf for _, leaf in sorted(keyed, key=lambda item: [key(entry) for entry in item[0]])]
