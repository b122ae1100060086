import time

import jax.numpy as jnp
import pytest
from jax import lax

import iree.jax as ij

from helpers import normal


def test_a_profile_counts_every_launch_of_a_loop_on_the_host(tmp_path):
    x = normal(2**21)
    ij.export(lambda x: lax.fori_loop(0, 7, lambda _, y: jnp.flip(y) + y, x), x).save(
        tmp_path / "m"
    )
    start = time.perf_counter()
    kernels = ij.profile(tmp_path / "m", "main", {"x": x})
    assert [x.launches for x in kernels if x.name.startswith(f"map_{2**21}_")] == [7]
    assert 0 < 10 * sum(kernel.seconds for kernel in kernels) < time.perf_counter() - start


def test_a_profile_takes_arguments_by_position_but_not_a_bare_array(tmp_path):
    x = normal(2, 4)
    ij.export(jnp.sin, x).save(path := tmp_path / "m.vmfb")
    assert [kernel.launches for kernel in ij.profile(path, "main", (x,))] == [1]
    with pytest.raises(ij.SignatureError, match="in a dict or a tuple, not as ndarray"):
        ij.profile(path, "main", x)


def test_irees_profiler_counts_every_dispatch_or_says_that_it_could_not(tmp_path):
    def program(x):
        return lax.fori_loop(0, 30, lambda _, y: jnp.abs(y) + 1, x)

    ij.export(program, x := normal(4), target="vmvx").save(tmp_path / "m.vmfb")
    try:
        kernels = ij.profile(tmp_path / "m.vmfb", "main", {"x": x})
    except ij.Error as error:
        assert "profiler lost" in str(error)
    else:
        assert [x.launches for x in kernels if x.name.startswith("map_4_")] == [pytest.approx(30)]
