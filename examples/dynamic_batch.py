"""One compile of an Equinox model serves every batch size."""

import equinox as eqx
import jax
import numpy as np

import iree.jax as ij

model = eqx.nn.MLP(in_size=12, out_size=3, width_size=64, depth=2, key=jax.random.key(0))
predict = jax.vmap(model)

if __name__ == "__main__":
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 12"), np.float32)
    module = ij.export(predict, batch).load()
    for size in (1, 7, 500):
        x = np.random.default_rng(size).standard_normal((size, 12), np.float32)
        np.testing.assert_allclose(module(x), predict(x), atol=1e-5)
        print(f"A batch of {size} gives {module(x).shape}, as in JAX.")
