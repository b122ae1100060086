"""A portable module has code for several CPUs, and one copy of its weights."""

import platform
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij
from iree.jax.format.trailer import Trailer
from iree.jax.runtime import cpu

from helpers import assert_close, in_sixteen_steps, in_whole_pairs, normal, slow

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")

W, X = in_sixteen_steps(1037, 500), in_whole_pairs(19, 500, seed=1)
FIRST = normal(40)


def layer(x):
    return x @ W.T, x[0] @ W.T


def on_each_level(path, monkeypatch):
    """A module for each level that this CPU can run."""
    info, own = ij.inspect(path), set(cpu.features())
    for features in filter(own.issuperset, (*info.cpu_levels, info.cpu_features)):
        monkeypatch.setattr(cpu, "features", lambda features=features: features)
        yield ij.load(path)


@pytest.mark.parametrize(
    ("dtype", "activations"),
    [
        ("float32", None),
        ("int4", "int8"),
        *(
            pytest.param(*case, marks=pytest.mark.conformance)
            for case in [("float16", None), ("int8", None), ("int8", "int8"), ("int4", None)]
        ),
    ],
)
def test_all_levels_read_the_same_weights(dtype, activations, tmp_path, monkeypatch):
    # Exact in each type.
    w = jnp.float32(127 * np.sign(normal(*W.shape))) / 64 if dtype == "int8" else W

    def model(x):
        return x @ w.T, x[0] @ w.T

    options = {"weight_dtype": dtype, "activation_dtype": activations, "weights": "external"}
    ij.export(model, X, target="x86_64-linux", **options).save(path := tmp_path / "m.vmfb")
    info = ij.inspect(path)
    assert len(info.weights) == 1 + dtype.startswith("int")
    assert len(info.cpu_levels) == 2 + bool(activations)
    for module in on_each_level(path, monkeypatch):
        assert_close(module(X), jax.jit(model)(X), 1e-4)


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    path = tmp_path_factory.mktemp("levels") / "m.vmfb"
    ij.export(layer, X, target="x86_64-linux", self_test=True).save(path)
    return path


def test_embedded_weights_are_stored_once(portable, monkeypatch):
    assert portable.stat().st_size < 1.2 * W.nbytes
    for module in on_each_level(portable, monkeypatch):
        assert_close(module(X), layer(X), 1e-4)


def test_the_fastest_level_that_fits_is_taken(portable):
    trailer, (wide, middle) = Trailer(portable.read_bytes()), ij.inspect(portable).cpu_levels
    assert "avx512f" in wide and "avx2" in middle and "avx512f" not in middle
    for features, chosen in [(wide, wide), ((*middle, "avx512f"), middle), (("avx",), ())]:
        assert trailer.best_level(lambda features=features: features).cpu_features == chosen


@pytest.mark.needs("qemu-x86_64")
@pytest.mark.parametrize("model", ["Nehalem", *slow("SandyBridge", "Haswell")])
def test_it_is_right_on_an_older_cpu(portable, model, monkeypatch):
    # It would have NumPy use this machine's instructions on the emulated CPU.
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)
    command = [
        "qemu-x86_64",
        "-cpu",
        model,
        sys.executable,
        "-m",
        "iree.jax",
        "self-test",
        portable,
    ]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (run.returncode, run.stdout) == (0, "All 2 arrays match JAX.\n"), run.stderr


def test_a_state_moves_between_levels(tmp_path, monkeypatch):
    class Sum(ij.Program):
        total = FIRST

        def add(self, x=ij.like(X)):
            self.total = self.total.at[:5].add((x @ W.T)[0, :5])

    ij.export(Sum, target="x86_64-linux").save(path := tmp_path / "m.vmfb")
    expected, state = FIRST.copy(), tmp_path / "state"
    for module in on_each_level(path, monkeypatch):
        if state.exists():
            ij.load_state(module, state)
        module.add(X)
        ij.save_state(module, state)
        expected[:5] += (X @ W.T)[0, :5]
        assert_close(vars(module)["$backing"].get_state()["total"], expected, 1e-4)


@pytest.mark.parametrize("options", [{"cpu": "x86-64-v2"}, {"features": "+avx"}])
def test_naming_a_cpu_gives_one_level(options, tmp_path):
    ij.export(jnp.negative, X, target=ij.Target("x86_64-linux", **options)).save(tmp_path / "m")
    assert ij.inspect(tmp_path / "m").cpu_levels == ()
