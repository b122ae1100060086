"""One step of fine-tuning GPT-2, as a Program."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import iree.jax as ij
from iree.jax.models.lm import kv_cache
from iree.jax.models.lm.architectures.base import Params
from iree.jax.models.lm.architectures.gpt2 import Gpt2


def cross_entropy(config: Gpt2, params: Params, tokens: Array, lengths: Array) -> Array:
    """The mean over each token after the first, in rows that have `lengths` tokens."""
    inputs, wanted = tokens[:, :-1], tokens[:, 1:]
    positions = jnp.arange(inputs.shape[1])[None]

    def attend(
        layer: int, queries: Array, keys: Array, values: Array, window: int | None = None
    ) -> Array:
        return kv_cache.attention(
            queries, keys.swapaxes(1, 2), values.swapaxes(1, 2), positions, window
        )

    hidden = config.hidden(params, inputs, positions, attend)
    scores = jax.nn.log_softmax(config.logits(params, hidden.reshape(-1, config.n_embd)))
    found = jnp.take_along_axis(scores, wanted.reshape(-1, 1), 1, mode="clip").reshape(wanted.shape)
    counts = positions < lengths[:, None] - 1
    return -jnp.where(counts, found, 0).sum() / jnp.maximum(counts.sum(), 1)


def optimizer(learning_rate: float | Array) -> optax.GradientTransformation:
    """Adafactor keeps a row and a column for each matrix, where Adam would keep two copies."""
    return optax.adafactor(learning_rate, multiply_by_parameter_scale=False)


def training_program(
    config: Gpt2, weights: Params, batch_size: int, length: int
) -> type[ij.Program]:
    """A Program that trains on `batch_size` rows, and predicts `length` tokens in each."""

    class Gpt2Trainer(ij.Program):
        params = weights
        opt_state = ij.Program.export_global(jax.eval_shape(optimizer(0.0).init, weights))

        def finetune(
            self,
            tokens: Array = ij.like(np.zeros((batch_size, length + 1), np.int32)),
            lengths: Array = ij.like(np.zeros(batch_size, np.int32)),
            learning_rate: Array = ij.like(np.float32(0)),
        ) -> Array:
            """Takes one step, and returns the loss before it. Rows are padded after `lengths`."""
            params = self.params
            loss, grads = jax.value_and_grad(cross_entropy, 1)(config, params, tokens, lengths)
            updates, self.opt_state = optimizer(learning_rate).update(grads, self.opt_state, params)
            self.params = optax.apply_updates(params, updates)
            return jnp.asarray(loss)

    return Gpt2Trainer
