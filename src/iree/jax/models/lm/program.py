"""A language model as a Program."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import iree.jax as ij
from iree.jax.models.lm import kv_cache
from iree.jax.models.lm.architectures.base import Architecture, Params


def language_model(
    model: Architecture, weights: Params, context: int, cache_dtype: Any
) -> type[ij.Program]:
    """A Program that continues one text of up to `context` tokens."""
    number = ij.like(np.int32(0))
    prompt = ij.like(np.zeros(1, np.int32), shape="t", constraints=[f"t <= {context}"])

    def read(self: Any, tokens: Array, start: Array) -> Array:
        params = self.params
        hidden, self.cache = kv_cache.forward(model, params, self.cache, tokens[None], start[None])
        fits = (start >= 0) & (start <= context - tokens.shape[0])
        are_known = ((tokens >= 0) & (tokens < model.vocab_size)).all()
        return jnp.where(fits & are_known, model.logits(params, hidden[:, -1])[0], np.nan)

    class LanguageModel(ij.Program):
        params = weights
        cache = ij.Program.export_global(kv_cache.types(model, 1, context, cache_dtype))

        def prefill(self, tokens: Array = prompt, start: Array = number) -> Array:
            """Reads tokens from the position `start` on, and returns the logits of the next.

            They are NaN if a token is unknown, or lies outside the context.
            """
            return read(self, tokens, start)

        def decode(self, token: Array = number, position: Array = number) -> Array:
            """As `prefill` for one token, and faster."""
            return read(self, token[None], position)

    return LanguageModel
