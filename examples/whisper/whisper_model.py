"""Whisper tiny in plain JAX: one function from 30 seconds of sound to the tokens of its text.

The model is from "Robust Speech Recognition via Large-Scale Weak Supervision" (A. Radford and
others, OpenAI). transcribe.py imports this file only when it has no module yet.
"""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.flax
from huggingface_hub import hf_hub_download
from jax import Array, lax

import iree.jax as ij

NAME = "openai/whisper-tiny"
config, generation, features = (
    json.loads(Path(hf_hub_download(NAME, f"{kind}config.json")).read_text())
    for kind in ("", "generation_", "preprocessor_")
)
checkpoint = safetensors.flax.load_file(hf_hub_download(NAME, "model.safetensors"))
weights = {name.removeprefix("model."): weight for name, weight in checkpoint.items()}
HEADS, MAX_TOKENS = config["decoder_attention_heads"], config["max_target_positions"]
ENCODER_LAYERS = [f"encoder.layers.{i}" for i in range(config["encoder_layers"])]
DECODER_LAYERS = [f"decoder.layers.{i}" for i in range(config["decoder_layers"])]

# The keys and values that an attention reads, for each layer of the decoder.
Cache = dict[str, tuple[Array, Array]]


def linear(x: Array, name: str) -> Array:
    return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)


def norm(x: Array, name: str) -> Array:
    return jax.nn.standardize(x, epsilon=1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=False)


def feed_forward(x: Array, layer: str) -> Array:
    hidden = gelu(linear(norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1"))
    return linear(hidden, f"{layer}.fc2")


def heads(x: Array, name: str) -> Array:
    """Projects (positions, width) to (heads, positions, width of a head)."""
    return linear(x, name).reshape(len(x), HEADS, -1).swapaxes(0, 1)


def keys_and_values(x: Array, name: str) -> tuple[Array, Array]:
    return heads(x, f"{name}.k_proj"), heads(x, f"{name}.v_proj")


def attend(x: Array, name: str, keys: Array, values: Array, visible: Array | bool = True) -> Array:
    scores = heads(x, f"{name}.q_proj") @ keys.mT / keys.shape[-1] ** 0.5
    mixed = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)) @ values
    return linear(mixed.swapaxes(0, 1).reshape(x.shape), f"{name}.out_proj")


def log_mel(samples: Array) -> Array:
    """Returns the loudness of 80 bands in each 10 ms."""
    width, hop = features["n_fft"], features["hop_length"]
    padded = jnp.pad(samples, width // 2, "reflect")
    frames = padded[jnp.arange(0, len(samples), hop)[:, None] + jnp.arange(width)]
    spectrum = jnp.fft.rfft(frames * np.hanning(width + 1)[:-1])
    power = spectrum.real**2 + spectrum.imag**2
    bands = jnp.log10(jnp.maximum(power @ np.float32(features["mel_filters"]).T, 1e-10))
    return (jnp.maximum(bands, bands.max() - 8) + 4) / 4


def encode(bands: Array) -> Array:
    """Returns a vector for each 20 ms."""
    x = bands[None]
    for name, stride in (("encoder.conv1", 1), ("encoder.conv2", 2)):
        kernel, axes = weights[f"{name}.weight"], ("NWC", "OIW", "NWC")
        x = lax.conv_general_dilated(x, kernel, [stride], [(1, 1)], dimension_numbers=axes)
        x = gelu(x + weights[f"{name}.bias"])
    x = x[0] + weights["encoder.embed_positions.weight"]
    for layer in ENCODER_LAYERS:
        name = f"{layer}.self_attn"
        normed = norm(x, f"{name}_layer_norm")
        x += attend(normed, name, *keys_and_values(normed, name))
        x += feed_forward(x, layer)
    return norm(x, "encoder.layer_norm")


def decode(token: Array, position: Array, heard: Cache, said: Cache) -> tuple[Array, Cache]:
    """Returns the next token's logits, and the text's cache `said` with this token added."""
    embeddings, said = weights["decoder.embed_tokens.weight"], dict(said)
    x = (embeddings[token] + weights["decoder.embed_positions.weight"][position])[None]
    for layer in DECODER_LAYERS:
        name = f"{layer}.self_attn"
        normed = norm(x, f"{name}_layer_norm")
        said[layer] = tuple(
            lax.dynamic_update_slice_in_dim(old, new, position, axis=1)
            for old, new in zip(said[layer], keys_and_values(normed, name), strict=True)
        )
        x += attend(normed, name, *said[layer], visible=jnp.arange(MAX_TOKENS) <= position)
        name = f"{layer}.encoder_attn"
        x += attend(norm(x, f"{name}_layer_norm"), name, *heard[layer])
        x += feed_forward(x, layer)
    return norm(x[0], "decoder.layer_norm") @ embeddings.T, said


def allowed_tokens() -> Array:
    """Returns a mask of the vocabulary for each step. The last one serves all later steps.

    The model first names the language that it hears. The next two tokens set its task.
    """
    vocabulary = np.arange(config["vocab_size"])
    language = np.isin(vocabulary, list(generation["lang_to_id"].values()))
    task = vocabulary == generation["task_to_id"]["transcribe"]
    no_timestamps = vocabulary == generation["no_timestamps_token_id"]
    text = ~np.isin(vocabulary, generation["suppress_tokens"])
    first_text = text & ~np.isin(vocabulary, generation["begin_suppress_tokens"])
    return jnp.stack([language, task, no_timestamps, first_text, text])


def transcribe(samples: Array) -> dict[str, Array]:
    """Returns the greedy tokens, padded with the end token, and whether the whole text fits."""
    sound = encode(log_mel(samples))
    allowed, end = allowed_tokens(), generation["eos_token_id"]
    heard = {layer: keys_and_values(sound, f"{layer}.encoder_attn") for layer in DECODER_LAYERS}
    empty = jnp.zeros((HEADS, MAX_TOKENS, config["d_model"] // HEADS))

    def goes_on(carry: tuple[Array, Array, Cache]) -> Array:
        position, tokens, _ = carry
        return (tokens[position] != end) & (position + 1 < MAX_TOKENS)

    def step(carry: tuple[Array, Array, Cache]) -> tuple[Array, Array, Cache]:
        position, tokens, said = carry
        logits, said = decode(tokens[position], position, heard, said)
        choices = allowed[jnp.minimum(position, len(allowed) - 1)]
        token = jnp.where(choices, logits, -jnp.inf).argmax()
        return position + 1, tokens.at[position + 1].set(token), said

    tokens = jnp.full(MAX_TOKENS, end).at[0].set(generation["decoder_start_token_id"])
    said = dict.fromkeys(DECODER_LAYERS, (empty, empty))
    _, tokens, _ = lax.while_loop(goes_on, step, (0, tokens, said))
    return {"tokens": tokens, "is_complete": tokens[-1] == end}


def export(path: Path) -> None:
    """Writes the module, and its tokenizer beside it."""
    hf_hub_download(NAME, "tokenizer.json", local_dir=path.parent)
    samples = jax.ShapeDtypeStruct((features["n_samples"],), jnp.float32)
    ij.export(transcribe, samples).save(path)
