"""GPT-2 in plain JAX. Parameters have the names and layouts of Hugging Face's checkpoints."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from iree.jax.models.gpt2.config import Config

T = TypeVar("T")
Params = Mapping[str, Any]
# Keys and values for each layer, both [batch, heads, head size, slots]. With the slots last,
# attention runs along long rows, at the speed of memory.
Cache = list[tuple[Array, Array]]

EMBEDDING, HEAD = "wte.weight", "lm_head.weight"

_SHORTEST_SPAN = 128

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), jax.nn.gelu),
    **dict.fromkeys(("silu", "swish"), jax.nn.silu),
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
}


def parameter_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    width, inner = config.n_embd, config.n_inner or 4 * config.n_embd
    layers: dict[str, tuple[int, ...]] = {"ln_f": (width,)}
    for index in range(config.n_layer):
        layers |= {
            f"h.{index}.ln_1": (width,),
            f"h.{index}.attn.c_attn": (width, 3 * width),
            f"h.{index}.attn.c_proj": (width, width),
            f"h.{index}.ln_2": (width,),
            f"h.{index}.mlp.c_fc": (width, inner),
            f"h.{index}.mlp.c_proj": (inner, width),
        }
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[-1:] for name, shape in layers.items()}
    shapes["wpe.weight"] = (config.n_positions, width)
    shapes[EMBEDDING] = (config.vocab_size, width)
    if not config.tie_word_embeddings:
        shapes[HEAD] = shapes[EMBEDDING]
    return shapes


def cache_type(config: Config, batch_size: int, chunk: int) -> list[tuple[Any, Any]]:
    """The cache for calls of up to `chunk` tokens.

    The spare slots take the padding of a last chunk. They also keep the rows from lying a power
    of two apart, where they would compete for the same lines of the CPU's cache.
    """
    slots = config.n_positions + chunk
    shape = (batch_size, config.n_head, config.n_embd // config.n_head, slots)
    half = jax.ShapeDtypeStruct(shape, jnp.float32)
    return [(half, half)] * config.n_layer


def forward(
    config: Config, params: Params, cache: Cache, tokens: Array, starts: Array
) -> tuple[Array, Cache]:
    """The hidden states of `tokens` [batch, length], whose rows begin at the positions `starts`."""
    positions = starts[:, None] + jnp.arange(tokens.shape[1])
    by_span = functools.partial(_with_shortest_span, config, positions)

    def run(attend_over: Callable[..., Array]) -> tuple[Array, Cache]:
        updated = []

        def attend(layer: int, queries: Array, new_keys: Array, new_values: Array) -> Array:
            keys, values = cache[layer]
            keys, values = _write(keys, new_keys, starts), _write(values, new_values, starts)
            updated.append((keys, values))
            return attend_over(queries, keys, values, positions).transpose(0, 2, 1, 3)

        return _layers(config, params, tokens, positions, attend), updated

    # At a branch IREE's workers fall asleep, so a single token takes one for all layers. That
    # compiles the model once for each span, which would not pay for a prompt.
    if tokens.shape[1] == 1:
        return by_span(lambda span: run(functools.partial(_attend_within, span)))
    return run(functools.partial(by_span, _attend_within))


def loss(config: Config, params: Params, tokens: Array, lengths: Array) -> Array:
    """The mean cross-entropy of each token after the first, in rows that have `lengths` tokens."""
    inputs, wanted = tokens[:, :-1], tokens[:, 1:]
    positions = jnp.arange(inputs.shape[1])

    def attend(_: int, queries: Array, keys: Array, values: Array) -> Array:
        scores = jnp.einsum("bhdq,bhdk->bhqk", queries, keys)
        weights = jax.nn.softmax(jnp.where(positions <= positions[:, None], scores, -jnp.inf))
        return jnp.einsum("bhqk,bhdk->bqhd", weights, values)

    hidden = _layers(config, params, inputs, positions[None], attend)
    scores = jax.nn.log_softmax(logits(config, params, hidden.reshape(-1, config.n_embd)))
    found = jnp.take_along_axis(scores, wanted.reshape(-1, 1), 1, mode="clip").reshape(wanted.shape)
    counts = positions < lengths[:, None] - 1
    return -jnp.where(counts, found, 0).sum() / jnp.maximum(counts.sum(), 1)


def _layers(
    config: Config, params: Params, tokens: Array, positions: Array, attend: Callable[..., Array]
) -> Array:
    """`attend(layer, queries, keys, values)` takes [batch, heads, head size, length] each."""
    x = jnp.take(params[EMBEDDING], tokens, axis=0, mode="clip")
    x += jnp.take(params["wpe.weight"], positions, axis=0, mode="clip")
    activation = ACTIVATIONS[config.activation_function]
    for index in range(config.n_layer):
        block = f"h.{index}"
        projected = _dense(
            params, f"{block}.attn.c_attn", _norm(config, params, f"{block}.ln_1", x)
        )
        heads = projected.reshape(*tokens.shape, 3, config.n_head, -1)
        queries, keys, values = heads.transpose(2, 0, 3, 4, 1)
        mixed = attend(index, queries * _attention_scale(config, index), keys, values)
        x += _dense(params, f"{block}.attn.c_proj", mixed.reshape(x.shape))
        hidden = _dense(params, f"{block}.mlp.c_fc", _norm(config, params, f"{block}.ln_2", x))
        x += _dense(params, f"{block}.mlp.c_proj", activation(hidden))
    return x


def logits(config: Config, params: Params, hidden: Array) -> Array:
    """The scores of the next token, from hidden states [batch, width]."""
    head = params[HEAD if HEAD in params else EMBEDDING]
    return jnp.einsum("bd,vd->bv", _norm(config, params, "ln_f", hidden), head)


def _dense(params: Params, name: str, x: Array) -> Array:
    return jnp.add(x @ params[f"{name}.weight"], params[f"{name}.bias"])


def _norm(config: Config, params: Params, name: str, x: Array) -> Array:
    centered = x - x.mean(-1, keepdims=True)
    scale = lax.rsqrt(jnp.square(centered).mean(-1, keepdims=True) + config.layer_norm_epsilon)
    return jnp.add(centered * scale * params[f"{name}.weight"], params[f"{name}.bias"])


def _write(cache: Array, new: Array, starts: Array) -> Array:
    for row in range(len(starts)):
        cache = lax.dynamic_update_slice(cache, new[row : row + 1], (row, 0, 0, starts[row]))
    return cache


def _attention_scale(config: Config, layer: int) -> float:
    scale: float = (config.n_embd // config.n_head) ** -0.5 if config.scale_attn_weights else 1.0
    return scale / (layer + 1) if config.scale_attn_by_inverse_layer_idx else scale


def _with_shortest_span(
    config: Config, positions: Array, function: Callable[..., T], *operands: Array
) -> T:
    """`function(span, *operands)`, for the shortest of a few spans that holds every position."""
    spans = [config.n_positions]
    while spans[0] // 2 >= _SHORTEST_SPAN:
        spans.insert(0, spans[0] // 2)
    needed = sum(positions.max() >= span for span in spans[:-1])
    result: T = lax.switch(needed, [functools.partial(function, s) for s in spans], *operands)
    return result


def _attend_within(
    span: int, queries: Array, keys: Array, values: Array, positions: Array
) -> Array:
    scores = jnp.einsum("bhdq,bhdk->bhqk", queries, keys[..., :span])
    visible = jnp.arange(span) <= positions[:, None, :, None]
    weights = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
    return jnp.einsum("bhqk,bhdk->bhqd", weights, values[..., :span])
