"""One compile with symbolic sizes gives JAX's answer at every size."""

import jax
import numpy as np
import pytest

import iree.jax as ij

from conformance import dynamic_cases, more_dynamic_cases
from helpers import assert_close, normal

CASES = dynamic_cases.CASES | more_dynamic_cases.CASES


@pytest.mark.conformance
@pytest.mark.parametrize("name", CASES)
def test_case(name):
    function, shapes, *constraints = CASES[name]
    scope = jax.export.SymbolicScope(constraints)
    examples = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), np.float32)
        for shape in shapes
    ]
    module = ij.export(function, *examples).load()
    for b, s in dynamic_cases.SIZES:
        sizes = [eval(f"({shape},)", {"b": b, "s": s}) for shape in shapes]
        args = [normal(*size, seed=seed) for seed, size in enumerate(sizes)]
        assert_close(module(*args), jax.jit(function)(*args), 1e-3)
