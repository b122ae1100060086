"""The contests of GPT-2 124M, and what int8 weights cost it."""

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
from contest import JAX, ONNX, Contest, Rival

import iree.jax as ij
from iree.jax.models import gpt2
from iree.jax.models.gpt2 import checkpoint
from iree.jax.models.lm import source

_CHUNK, _PROMPT, _PREFILL, _POSITIONS = 32, 96, 64, 1000
# Few enough that the whole contest fits the 256 slots of JAX's cache.
_CALLS, _SLOTS = 5, 256
# The logits are about 100 in magnitude.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-3, "int8": 5e-2}


class Gpt2Contests:
    def __init__(self, scratch: Path, target: str = "host") -> None:
        self._target = target
        self._scratch, self._config = scratch, checkpoint.read_config(gpt2.DEFAULT_MODEL)
        weights = checkpoint.read_weights(gpt2.DEFAULT_MODEL, self._config)
        self._params, self._onnx = jax.device_put(weights), onnx_peer.Gpt2(weights)

    def decode(self, batch: int, weight_dtype: str = "float32") -> Contest:
        """One more token for each row, after a prompt. The peers' weights are always float32."""
        prompt, module = self._text(batch, _PROMPT), self._load(batch, weight_dtype)
        tokens = prompt[:, :1]
        for start in range(0, _PROMPT, _CHUNK):
            module.encode(prompt[:, start : start + _CHUNK], start, [_PROMPT] * batch)
        peers = {
            JAX: [_continuing(self._jax, jax_gpt2.empty_cache(batch, _SLOTS), prompt, tokens)],
            ONNX: [_continuing(self._onnx, self._onnx.empty_cache(batch), prompt, tokens)],
        }
        ours = functools.partial(module.decode, tokens[:, 0])
        return Contest(ours, peers, _TOLERANCES[weight_dtype], _CALLS)

    def prefill(self) -> Contest:
        prompt, cache = self._text(1, _PREFILL), jax_gpt2.empty_cache(1, 2 * _PREFILL)

        def under_jit() -> Any:
            nonlocal cache
            logits, cache = self._jax(cache, prompt, 0)
            return logits

        peers = {
            JAX: [under_jit],
            ONNX: [lambda: self._onnx(self._onnx.empty_cache(1), prompt, 0)[0]],
        }
        ours = functools.partial(self._load(1, "float32").encode_two, prompt, 0, [_PREFILL])
        return Contest(ours, peers)

    def cold_start(self) -> Contest:
        """A new process prints a prompt's next token. Both sides' files are in the page cache."""
        prompt, folder = "when in the course", self._folder(1, "float32")
        files = [
            source.find(gpt2.DEFAULT_MODEL, f) for f in ("model.safetensors", "tokenizer.json")
        ]
        ours = functools.partial(_output, *_generating(folder, prompt, 1))
        peer = functools.partial(_output, jax_gpt2.__file__, *files, prompt)
        return Contest(ours, {JAX: [peer]}, tolerance=0, calls=1, rounds=7)

    def int8_agreement(self) -> float:
        """The share of a text's positions where the top token is that of float32."""
        (text,), tops = self._text(1, _POSITIONS), []
        for module in (self._load(1, "float32"), self._load(1, "int8")):
            first = module.encode(np.resize(text[0], (1, _CHUNK)), 0, [1]).argmax()
            tops.append([first, *(module.decode(token[None]).argmax() for token in text[1:])])
        return float(np.equal(*tops).mean())

    def peak_megabytes(self, weight_dtype: str) -> float:
        """The resident memory of the command, by GNU time."""
        generating = _generating(self._folder(1, weight_dtype), "when in the course", 50)
        command = ["time", "--format=%M", sys.executable, *generating]
        run = subprocess.run(command, capture_output=True, text=True, check=True)
        return int(run.stderr.split()[-1]) * 1024 / 1e6

    def _jax(self, cache: Any, tokens: np.ndarray, start: int) -> tuple[Any, Any]:
        logits, cache = jax_gpt2.step(self._params, cache, tokens, np.int32(start))
        return np.asarray(logits), cache

    def _text(self, batch: int, length: int) -> np.ndarray:
        """Prose from Python's language reference."""
        pages = (pydoc_data.topics.topics[name] for name in ("objects", "execmodel"))
        tokenizer = checkpoint.read_tokenizer(gpt2.DEFAULT_MODEL)
        tokens = checkpoint.tokenize(tokenizer, " ".join(" ".join(pages).split()), self._config)
        return np.int32(tokens[: batch * length]).reshape(batch, length)

    def _load(self, batch: int, weight_dtype: str) -> ij.Module:
        return ij.load(self._folder(batch, weight_dtype) / "gpt2.vmfb")

    def _folder(self, batch: int, weight_dtype: str) -> Path:
        folder = self._scratch / f"{weight_dtype}-{batch}"
        if not folder.exists():
            gpt2.export(folder, batch_size=batch, weight_dtype=weight_dtype, target=self._target)
        return folder


def _continuing(step: Callable[..., Any], cache: Any, prompt: Any, tokens: Any) -> Rival:
    _, cache = step(cache, prompt, 0)
    positions = itertools.count(prompt.shape[1])

    def rival() -> Any:
        nonlocal cache
        logits, cache = step(cache, tokens, next(positions))
        return logits

    return rival


def _generating(folder: Path, prompt: str, count: int) -> list[Any]:
    options = "--model", folder, f"--max-new-tokens={count}"
    return ["-m", "iree.jax", "gpt2", "generate", prompt, *options]


def _output(*arguments: Any) -> np.ndarray:
    run = subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
    return np.frombuffer(run.stdout, np.uint8).astype(int)
