"""IREE's workers may let go of Python's memory long after a call has returned."""

import gc
import weakref

import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij
from iree.jax.runtime.weights import IndexInMemory

from helpers import normal, run_python


def test_iree_never_has_the_last_reference_to_weights():
    room = np.zeros(4096, np.uint8)
    alive, index = weakref.ref(room), IndexInMemory({"w": room[-room.ctypes.data % 64 :]})
    late_user = index.create_provider(scope="model")
    del room, index
    gc.collect()
    gc.disable()
    try:
        del late_user
        assert alive() is not None
    finally:
        gc.enable()
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("rows", [16, 128])
def test_a_process_may_exit_straight_after_a_call(tmp_path, rows):
    weights = [normal(256, 256, seed=seed) / 16 for seed in range(24)]

    def layers(x):
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return x

    ij.export(layers, normal(rows, 256)).save(tmp_path / "m.vmfb")
    # With more workers than cores, some are late.
    code = """
        import os, numpy as np
        from iree.jax import load
        for _ in range(5):
            for _ in range(4):
                if not os.fork():
                    load(sys.argv[1], threads=4)(np.ones((int(sys.argv[2]), 256), "f4"))
                    sys.exit()
            assert [os.wait()[1] for _ in range(4)] == [0] * 4
    """
    run = run_python(code, tmp_path / "m.vmfb", rows)
    assert (run.returncode, run.stderr) == (0, "")
