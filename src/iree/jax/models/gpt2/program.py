"""GPT-2 as a Program."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import iree.jax as ij
from iree.jax.models.gpt2.config import Config
from iree.jax.models.lm import kv_cache
from iree.jax.models.lm.architectures.base import Params


def gpt2_program(config: Config, weights: Params, batch_size: int, chunk: int) -> type[ij.Program]:
    """A Program that continues `batch_size` texts, and reads prompts `chunk` tokens at a time."""
    per_row = jax.ShapeDtypeStruct((batch_size,), np.int32)
    per_token = jax.ShapeDtypeStruct((batch_size, chunk), np.int32)
    per_token_of_two = jax.ShapeDtypeStruct((batch_size, 2 * chunk), np.int32)
    # The spare slots take the padding of a last chunk.
    slots = config.n_positions + chunk

    def are_known(tokens: Array) -> Array:
        return (tokens >= 0) & (tokens < config.vocab_size)

    def logits(self: Any, hidden: Array, is_valid: Array) -> Array:
        """They are NaN in a row that has an unknown token, or has left the context."""
        return config.logits(self.params, jnp.where(is_valid[:, None], hidden, np.nan))

    def read(self: Any, tokens: Array, start: Array, lengths: Array) -> Array:
        starts = jnp.full(batch_size, start)
        hidden, self.cache = kv_cache.forward(config, self.params, self.cache, tokens, starts)
        self.positions = lengths
        last = jnp.take_along_axis(hidden, (lengths - 1 - start)[:, None, None], 1, mode="clip")
        fits = (start >= 0) & (lengths <= config.n_positions)
        is_padding = start + jnp.arange(tokens.shape[1]) >= lengths[:, None]
        return logits(self, last[:, 0], fits & (are_known(tokens) | is_padding).all(1))

    class Gpt2(ij.Program):
        params = weights
        cache = ij.Program.export_global(kv_cache.types(config, batch_size, slots))
        positions = ij.Program.export_global(per_row)

        def encode(
            self,
            tokens: Array = ij.like(per_token),
            start: Array = ij.like(np.int32(0)),
            lengths: Array = ij.like(per_row),
        ) -> Array:
            """Reads the chunk at `start` of prompts that have `lengths` tokens in all.

            A row's logits are those of its next token, if its prompt ends in this chunk. Padding
            enters the cache too, where `decode` overwrites it before attending to it.
            """
            return read(self, tokens, start, lengths)

        def encode_two(
            self,
            tokens: Array = ij.like(per_token_of_two),
            start: Array = ij.like(np.int32(0)),
            lengths: Array = ij.like(per_row),
        ) -> Array:
            """Reads two chunks in one pass over the weights. Each must begin within the context."""
            return read(self, tokens, start, lengths)

        def decode(self, tokens: Array = ij.like(per_row)) -> Array:
            """Appends one token to each row, and returns the logits of the next."""
            hidden, self.cache = kv_cache.forward(
                config, self.params, self.cache, tokens[:, None], self.positions
            )
            self.positions += 1
            fits = self.positions <= config.n_positions
            return logits(self, hidden[:, 0], fits & are_known(tokens))

    return Gpt2


def cross_entropy(config: Config, params: Params, tokens: Array, lengths: Array) -> Array:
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
    config: Config, weights: Params, batch_size: int, length: int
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
