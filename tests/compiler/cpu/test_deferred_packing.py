"""Weights that nobody can change are packed when they are saved or loaded."""

import pickle
import tracemalloc

import jax.numpy as jnp
import numpy as np

import iree.jax as ij

from helpers import assert_close, normal

X = normal(2, 500)


def export_layers(weights):
    def layers(x):
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return x

    return ij.export(layers, X, weights="external"), np.array(layers(X))


def test_the_files_are_those_of_weights_that_are_packed_at_once(tmp_path):
    weights = [normal(500, 500, seed=n) / 20 for n in range(12)]
    frozen = [jnp.array(weight) for weight in weights]
    at_once, expected = export_layers(weights)
    for weight in weights:
        weight[:] = 0
    at_once.save(tmp_path / "at_once.vmfb")

    deferred, _ = export_layers(frozen)
    tracemalloc.start()
    deferred.save(tmp_path / "deferred.vmfb")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.3 * np.sum([weight.nbytes for weight in weights])
    assert (tmp_path / "deferred.irpa").read_bytes() == (tmp_path / "at_once.irpa").read_bytes()
    for module in (
        ij.load(tmp_path / "deferred.vmfb", check_weights=True),
        pickle.loads(pickle.dumps(deferred)).load(),
        deferred.load(),
    ):
        assert_close(module(X), expected, 1e-4)
