"""The contests of GPT-2 124M."""

import functools
import itertools
import pydoc_data.topics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax_gpt2
import numpy as np
import onnx_peer
from contest import Contest, Rival, new_folder
from page import JAX, ONNX

import iree.jax as ij
from iree.jax.models import gpt2
from iree.jax.models.lm import config_files, tokenizer_files, weight_files
from iree.jax.models.lm.source import Source
from iree.jax.models.lm.tokenizer import Tokenizer

CHUNK, PROMPT, _PREFILL = 32, 96, 64
# Few enough calls that the whole contest fits the 256 slots of JAX's cache.
_CALLS, _ROUNDS, _SLOTS = 5, 25, 256
# The logits are about 100 in magnitude.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-3, "int8": 5e-2}
# Prose from Python's language reference.
PROSE = " ".join(
    word for name in ("objects", "execmodel") for word in pydoc_data.topics.topics[name].split()
)


def decode(batch: int, weight_dtype: str = "float32") -> Contest:
    """One more token for each row, after a prompt. The peers' weights are always float32."""
    prompt, onnx = text(batch, PROMPT), _weights()[1]
    peers = {
        JAX: [_continuing(_under_jit, jax_gpt2.empty_cache(batch, _SLOTS), prompt)],
        ONNX: [_continuing(onnx, onnx.empty_cache(batch), prompt)],
    }
    ours = decoder(batch, weight_dtype)
    return Contest(ours, peers, _TOLERANCES[weight_dtype], calls=_CALLS, rounds=_ROUNDS)


def decoder(batch: int, weight_dtype: str, target: str = "host") -> Rival:
    prompt, module = text(batch, PROMPT), load(batch, weight_dtype, target)
    for start in range(0, PROMPT, CHUNK):
        module.encode(prompt[:, start : start + CHUNK], start, [PROMPT] * batch)
    return functools.partial(module.decode, prompt[:, 0])


def prefill() -> Contest:
    prompt, cache, onnx = text(1, _PREFILL), jax_gpt2.empty_cache(1, 2 * _PREFILL), _weights()[1]

    def under_jit() -> Any:
        nonlocal cache
        logits, cache = _under_jit(cache, prompt, 0)
        return logits

    peers = {JAX: [under_jit], ONNX: [lambda: onnx(onnx.empty_cache(1), prompt, 0)[0]]}
    return Contest(functools.partial(load(1, "float32").encode_two, prompt, 0, [_PREFILL]), peers)


def cold_start() -> Contest:
    """A new process prints a prompt's next token. Both sides' files are in the page cache."""
    files = [Source(gpt2.DEFAULT_MODEL).find(f) for f in ("model.safetensors", "tokenizer.json")]
    ours = functools.partial(_output, *generating("float32", 1))
    peer = functools.partial(_output, jax_gpt2.__file__, *files, "when in the course")
    return Contest(ours, {JAX: [peer]}, tolerance=0, calls=1, rounds=3)


def generating(weight_dtype: str, count: int) -> list[Any]:
    """Python's arguments for a process that generates some tokens."""
    options = "--model", folder(1, weight_dtype, "host"), f"--max-new-tokens={count}"
    return ["-m", "iree.jax", "gpt2", "generate", "when in the course", *options]


def text(batch: int, length: int) -> np.ndarray:
    tokens = Tokenizer(tokenizer_files.read(Source(gpt2.DEFAULT_MODEL)).tokenizer).encode(PROSE)
    return np.int32(tokens[: batch * length]).reshape(batch, length)


def load(batch: int, weight_dtype: str, target: str = "host") -> ij.Module:
    return ij.load(folder(batch, weight_dtype, target) / "gpt2.vmfb")


@functools.cache
def folder(batch: int, weight_dtype: str, target: str) -> Path:
    gpt2.export(found := new_folder(), batch_size=batch, weight_dtype=weight_dtype, target=target)
    return found


@functools.cache
def _weights() -> tuple[Any, onnx_peer.Gpt2]:
    """For JAX, and in ONNX Runtime."""
    weights = weight_files.read(source := Source(gpt2.DEFAULT_MODEL), config_files.read(source))
    return jax.device_put(weights), onnx_peer.Gpt2(weights)


def _under_jit(cache: Any, tokens: np.ndarray, start: int) -> tuple[Any, Any]:
    logits, cache = jax_gpt2.step(_weights()[0], cache, tokens, np.int32(start))
    return np.asarray(logits), cache


def _continuing(step: Callable[..., Any], cache: Any, prompt: Any) -> Rival:
    _, cache = step(cache, prompt, 0)
    positions = itertools.count(prompt.shape[1])

    def rival() -> Any:
        nonlocal cache
        logits, cache = step(cache, prompt[:, :1], next(positions))
        return logits

    return rival


def _output(*arguments: Any) -> np.ndarray:
    run = subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
    return np.frombuffer(run.stdout, np.uint8).astype(int)
