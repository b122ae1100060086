"""An ordinary Flax training script. To run it on IREE, set JAX_PLATFORMS=iree."""

import jax
import numpy as np
import optax
from flax import nnx

rngs = nnx.Rngs(0)
model = nnx.Sequential(
    nnx.Linear(8, 32, rngs=rngs),
    nnx.gelu,
    nnx.Dropout(0.1, rngs=rngs),
    nnx.Linear(32, 3, rngs=rngs),
)
optimizer = nnx.Optimizer(model, optax.adam(0.02), wrt=nnx.Param)


@nnx.jit
def step(model: nnx.Module, optimizer: nnx.Optimizer, x: jax.Array, y: jax.Array) -> jax.Array:
    def loss_of(model: nnx.Module) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(model(x), y).mean()

    loss, grads = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, grads)
    return loss


print(jax.default_backend())
for x in np.random.default_rng(0).standard_normal((20, 64, 8), np.float32):
    print(step(model, optimizer, x, x[:, :3].argmax(1)))
