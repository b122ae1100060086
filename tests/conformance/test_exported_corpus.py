"""Each program of the corpus, saved by `jax.export` for the CPU, gives JAX's answer inside ours."""

import jax
import pytest

import iree.jax as ij

from conformance.cases import CASES
from conformance.test_corpus import assert_agree
from helpers import sliced


@pytest.mark.conformance
@pytest.mark.parametrize("name", sliced(CASES, 9))
def test_saved_case(name):
    with jax.enable_x64(name.startswith("x64/")):
        function, args = CASES[name]()
        leaves, tree = jax.tree.flatten(args)
        flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*tree.unflatten(leaves))))
        saved = jax.export.export(flat, platforms=["cpu"])(*leaves)
        assert_agree(ij.export(saved.call, *leaves).load()(*leaves), flat(*leaves))
