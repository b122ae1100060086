"""One compile with symbolic sizes gives JAX's answer at every size."""

import re

import jax
import numpy as np
import pytest

import iree.jax as ij

from c_programs import results_of
from conformance import dynamic_cases, more_dynamic_cases
from helpers import assert_close, normal, sliced

CASES = dynamic_cases.CASES | more_dynamic_cases.CASES


@pytest.mark.conformance
@pytest.mark.parametrize("name", CASES)
def test_case(name):
    function, examples, calls = prepared(name)
    module = ij.export(function, *examples).load()
    for _, args in calls:
        assert_close(module(*args), jax.jit(function)(*args), 1e-3)


@pytest.mark.conformance
@pytest.mark.parametrize("name", sliced(CASES, 9))
def test_case_from_c(name, tmp_path):
    function, examples, calls = prepared(name)
    library = ij.export_c(function, *examples, path=tmp_path / "model")
    calls = [("main", sizes, args, jax.jit(function)(*args)) for sizes, args in calls]
    assert_close(results_of(library, calls), [expected for *_, expected in calls], 1e-3)


@pytest.mark.conformance
# JAX itself cannot save the case that is left out.
@pytest.mark.parametrize("name", sliced([name for name in CASES if name != "empty"], 9))
def test_case_saved_by_jax(name):
    function, examples, calls = prepared(name)
    saved = jax.export.export(jax.jit(function), platforms=["cpu"])(*examples)
    module = ij.export(saved.call, *examples).load()
    for _, args in calls:
        assert_close(module(*args), jax.jit(function)(*args), 1e-3)


def prepared(name):
    """A case's function and examples, and for each call the sizes that it uses and arguments."""
    function, shapes, *constraints = CASES[name]
    scope = jax.export.SymbolicScope(constraints)
    examples = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), np.float32)
        for shape in shapes
    ]
    used, calls = sorted(set(re.findall(r"\b[bs]\b", " ".join(shapes)))), []
    for b, s in dynamic_cases.SIZES:
        values = {"b": b, "s": s}
        args = [normal(*eval(f"({x},)", values), seed=seed) for seed, x in enumerate(shapes)]
        calls.append(([values[variable] for variable in used], args))
    return function, examples, calls
