"""GPT-2 124M in the fastest form found for `jax.jit`. As a script, it prints one token."""

import functools
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
import tokenizers
from jax import Array, lax

LAYERS, HEADS, HEAD_SIZE = 12, 12, 64


def empty_cache(batch: int, slots: int) -> list[list[Array]]:
    """With an axis of its own for the batch, XLA would copy the cache on every call."""
    return [[jnp.zeros((batch * HEADS, slots, HEAD_SIZE)) for _ in range(2)] for _ in range(LAYERS)]


@functools.partial(jax.jit, donate_argnums=1)
def step(params: Any, cache: Any, tokens: Array, start: Array) -> tuple[Array, Any]:
    """The last token's logits, and the new cache."""
    (batch, length), updated = tokens.shape, []
    positions = start + jnp.arange(length)

    def norm(name: str, x: Array) -> Any:
        standard = jax.nn.standardize(x, epsilon=1e-5)
        return standard * params[f"{name}.weight"] + params[f"{name}.bias"]

    def dense(name: str, x: Array) -> Any:
        return x @ params[f"{name}.weight"] + params[f"{name}.bias"]

    x = (params["wte.weight"][tokens] + params["wpe.weight"][positions]).reshape(batch * length, -1)
    for i, halves in enumerate(cache):
        heads = dense(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x))
        heads = heads.reshape(batch, length, 3, HEADS, HEAD_SIZE).transpose(2, 0, 3, 1, 4)
        queries, *new = heads.reshape(3, batch * HEADS, length, HEAD_SIZE)
        keys, values = (
            lax.dynamic_update_slice_in_dim(half, part, start, 1)
            for half, part in zip(halves, new, strict=True)
        )
        updated.append([keys, values])
        scores = jnp.einsum("hqd,hsd->hqs", queries, keys) / 8
        visible = jnp.arange(keys.shape[1]) <= positions[:, None]
        mixed = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)) @ values
        mixed = mixed.reshape(batch, HEADS, length, HEAD_SIZE).swapaxes(1, 2).reshape(x.shape)
        x += dense(f"h.{i}.attn.c_proj", mixed)
        hidden = jax.nn.gelu(dense(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x)))
        x += dense(f"h.{i}.mlp.c_proj", hidden)
    last = norm("ln_f", x.reshape(batch, length, -1)[:, -1])
    return jnp.einsum("bd,vd->bv", last, params["wte.weight"]), updated


def main(weights: str, tokenizer_file: str, prompt: str) -> None:
    tokenizer = tokenizers.Tokenizer.from_file(tokenizer_file).compile()
    tokens = np.array([tokenizer.encode(prompt).ids], np.int32)
    params = jax.device_put(safetensors.numpy.load_file(weights))
    logits, _ = step(params, empty_cache(1, 128), tokens, np.int32(0))
    print(prompt + tokenizer.decode([int(np.argmax(logits))]))


if __name__ == "__main__":
    main(*sys.argv[1:])
