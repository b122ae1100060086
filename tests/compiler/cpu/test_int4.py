"""`weight_dtype="int4"`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.format import envelope
from iree.jax.runtime import cpu

from helpers import assert_close, in_sixteen_steps, in_whole_bytes, kernels_of, normal


@pytest.mark.parametrize(
    ("level", "activations"),
    [
        ("host", None),
        ("host", "int8"),
        ("x86-64-v3", "int8"),
        *(
            pytest.param(*case, marks=pytest.mark.conformance)
            for case in [("x86-64-v2", None), ("x86-64-v2", "int8"), ("x86-64-v4", "int8")]
        ),
    ],
)
def test_sums_are_exact(level, activations):
    w, stack = in_sixteen_steps(173, 150), in_sixteen_steps(3, 70, 150, seed=2)

    def model(x):
        return x @ w.T, x[0] @ w.T, lax.scan(lambda _, w: (None, x @ w.T), None, stack)[1]

    is_usable = cpu.architecture() == "x86_64" and (
        "v4" not in level or "avx512bw" in cpu.features()
    )
    options = {"target": ij.Target(cpu=level if is_usable else None), "weight_dtype": "int4"}
    x = in_whole_bytes(19, 150)
    artifact = ij.export(model, x, activation_dtype=activations, **options)
    assert_close(artifact.load()(x), jax.jit(model)(x), 1e-5)


def test_scales_that_are_chosen_by_error_beat_those_from_the_largest_weight():
    w, rows = normal(256, 200), np.eye(256, dtype=np.float32)
    found = ij.export(lambda x: x @ w, rows, weight_dtype="int4").load()(rows)
    groups = w.reshape(8, 32, 200)
    scales = np.take_along_axis(groups, np.abs(groups).argmax(1)[:, None], 1) / -8
    plain = np.clip(np.rint(groups / scales), -8, 7) * scales
    errors = [np.average(np.square(x.reshape(w.shape) - w), weights=w * w) for x in (found, plain)]
    assert errors[0] < 0.92 * errors[1]


@pytest.mark.parametrize("activations", [None, "int8"])
def test_a_tied_embedding_is_stored_once_in_8_bits(activations, tmp_path):
    table, inner = jnp.asarray(normal(1000, 72)), in_sixteen_steps(72, 72) / 8

    def model(i):
        return table[i], table[i] @ inner.T @ table.T / 30

    example = ij.like(np.int32([0]), shape="n")
    options = {"weight_dtype": "int4", "activation_dtype": activations, "weights": "external"}
    artifact = ij.export(model, example, **options)
    artifact.save(tmp_path / "m.vmfb")
    manifest, _ = envelope.unseal((tmp_path / "m.vmfb").read_bytes(), "m.vmfb")
    assert sum(spec.nbytes for spec in manifest.weights.values()) < 1.6 * table.size
    assert ("quantize" in kernels_of(artifact)) == bool(activations)
    i = np.int32([0, 999, 37, 63, 64])
    assert_close(artifact.load()(i), model(i), 0.03)
