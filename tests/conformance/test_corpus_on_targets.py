"""On the other targets, the corpus gives JAX's answers, or at least compiles."""

import jax
import pytest

import iree.jax as ij

from c_programs import from_c, run_main
from conformance.cases import CASES
from conformance.test_corpus import assert_agree
from helpers import call_in_new_process, needs_vulkan, sliced
from systems import SYSTEMS, on_systems


@pytest.mark.conformance
@pytest.mark.parametrize("name", sliced(CASES, 19))
@pytest.mark.parametrize("target", ["vmvx", pytest.param("vulkan", marks=needs_vulkan)])
def test_case(target, name, tmp_path):
    with jax.enable_x64(name.startswith("x64/")):
        function, args = CASES[name]()
        leaves, tree = jax.tree.flatten(args)
        flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*tree.unflatten(leaves))))
        artifact, expected = ij.export(flat, *leaves, target=target), flat(*leaves)
    assert_agree(call_in_new_process(artifact, leaves, tmp_path), expected)


@pytest.mark.conformance
@pytest.mark.parametrize("name", sliced(CASES, 13))
@pytest.mark.parametrize("target", on_systems("aarch64-linux", "riscv64-linux", "wasm32"))
def test_case_from_c(target, name, tmp_path):
    with jax.enable_x64(name.startswith("x64/")):
        function, args = CASES[name]()
        assert_agree(*from_c(tmp_path, function, *args, target=target))


@pytest.mark.conformance
@pytest.mark.parametrize("name", sliced(CASES, 13))
@pytest.mark.parametrize("target", on_systems("cortex-m"))
def test_case_on_a_microcontroller(target, name, tmp_path):
    with jax.enable_x64(name.startswith("x64/")):
        function, args = CASES[name]()
        library = ij.export_c(function, *args, path=tmp_path / "m", target=target, self_test=True)
    body = "m_t *m = m_create(NULL); m_self_test(m); board_print(m_last_error(m)->message);"
    assert run_main(body, library, before='#include "board.h"', system=SYSTEMS[target]) == ""


@pytest.mark.conformance
@pytest.mark.parametrize("name", sliced(CASES, 13))
@pytest.mark.parametrize("gpu", ["cuda", "hip", "metal"])
def test_case_compiles(gpu, name):
    with jax.enable_x64(name.startswith("x64/")):
        function, args = CASES[name]()
        assert gpu in repr(ij.export(function, *args, target=gpu))
