import jax.numpy as jnp
import numpy as np
from jax import lax

import iree.jax as ij


def test_a_profile_counts_every_launch_or_says_that_it_could_not(tmp_path):
    # Our kernels lack this dtype, so the host launches each iteration.
    x = np.ones(4, jnp.float8_e5m2)
    ij.export(lambda x: lax.fori_loop(0, 300, lambda _, y: y * y, x), x).save(tmp_path / "m.vmfb")
    try:
        kernels = ij.profile(tmp_path / "m.vmfb", "main", {"x": x})
    except ij.Error as error:
        assert "profiler lost" in str(error)
    else:
        assert [kernel.launches for kernel in kernels if kernel.name.endswith("f8E5M2")] == [300]
