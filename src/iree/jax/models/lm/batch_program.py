"""A language model as a Program for a batch of texts, which is what `gpt2` exports."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import iree.jax as ij
from iree.jax.models.lm import kv_cache
from iree.jax.models.lm.architectures.base import Architecture, Params


def batched_model(
    model: Architecture, weights: Params, context: int, batch_size: int, chunk: int
) -> type[ij.Program]:
    """A Program that continues `batch_size` texts, and reads prompts `chunk` tokens at a time."""
    per_row = jax.ShapeDtypeStruct((batch_size,), np.int32)
    per_token = jax.ShapeDtypeStruct((batch_size, chunk), np.int32)
    per_token_of_two = jax.ShapeDtypeStruct((batch_size, 2 * chunk), np.int32)
    # The spare slots take the padding of a last chunk.
    slots = context + chunk

    def are_known(tokens: Array) -> Array:
        return (tokens >= 0) & (tokens < model.vocab_size)

    def logits(self: Any, hidden: Array, is_valid: Array) -> Array:
        """They are NaN in a row that has an unknown token, or has left the context."""
        return model.logits(self.params, jnp.where(is_valid[:, None], hidden, np.nan))

    def read(self: Any, tokens: Array, start: Array, lengths: Array) -> Array:
        starts = jnp.full(batch_size, start)
        hidden, self.cache = kv_cache.forward(model, self.params, self.cache, tokens, starts)
        self.positions = lengths
        last = jnp.take_along_axis(hidden, (lengths - 1 - start)[:, None, None], 1, mode="clip")
        fits = (start >= 0) & (lengths <= context)
        is_padding = start + jnp.arange(tokens.shape[1]) >= lengths[:, None]
        return logits(self, last[:, 0], fits & (are_known(tokens) | is_padding).all(1))

    class Gpt2(ij.Program):
        params = weights
        cache = ij.Program.export_global(kv_cache.types(model, batch_size, slots))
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
                model, self.params, self.cache, tokens[:, None], self.positions
            )
            self.positions += 1
            fits = self.positions <= context
            return logits(self, hidden[:, 0], fits & are_known(tokens))

    return Gpt2
