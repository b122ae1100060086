"""Exports a Flax classifier with its Adam optimizer. train_run.py then trains it without JAX."""

import flax.linen as nn
import jax
import numpy as np
import optax

import iree.jax as ij

rng = np.random.default_rng(0)
xs = rng.standard_normal((20, 64, 8), np.float32)
ys = xs[..., :3].argmax(-1).astype(np.int32)

net = nn.Sequential([nn.Dense(32), nn.LayerNorm(), nn.relu, nn.Dense(3)])
initial_params = net.init(jax.random.key(0), xs[0])
optimizer = optax.adam(1e-2)


@jax.jit
def train_step(params, opt_state, x, y):
    def loss_of(params):
        return optax.softmax_cross_entropy_with_integer_labels(net.apply(params, x), y).mean()

    loss, grads = jax.value_and_grad(loss_of)(params)
    updates, opt_state = optimizer.update(grads, opt_state)
    return optax.apply_updates(params, updates), opt_state, loss


class Trainer(ij.Program):
    params = initial_params
    opt_state = optimizer.init(initial_params)

    def step(self, x=ij.like(xs[0]), y=ij.like(ys[0])):
        self.params, self.opt_state, loss = train_step(self.params, self.opt_state, x, y)
        return {"loss": loss}


ij.export(Trainer, weights="external").save("trainer.vmfb")

# The same steps in JAX, for train_run.py to compare with.
params, opt_state, losses = initial_params, optimizer.init(initial_params), []
for x, y in zip(xs, ys, strict=True):
    params, opt_state, loss = train_step(params, opt_state, x, y)
    losses.append(loss)
np.savez("training.npz", xs=xs, ys=ys, losses=losses)
