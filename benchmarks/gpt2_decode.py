"""GPT-2 124M, one token at batch 1: this project against jax.jit. Run it on an idle machine."""

import functools
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import timing
from jax import Array, lax

import iree.jax as ij
from iree.jax.models import gpt2
from iree.jax.models.gpt2 import checkpoint

ROUNDS, CALLS, CHUNK = 25, 5, 32
TOKEN = 262
# The prompt's length, and the slots of the peer's cache: the fewest that hold the whole run.
CASES = ((96, 256), (864, 1024))


@functools.partial(jax.jit, donate_argnums=1)
def peer_step(params: Any, cache: Any, token: Array, position: Array) -> tuple[Array, Any]:
    """The fastest form found for XLA. With a batch axis, it copies the cache on every call."""

    def norm(name: str, x: Array) -> Any:
        return (
            jax.nn.standardize(x, epsilon=1e-5) * params[f"{name}.weight"] + params[f"{name}.bias"]
        )

    def dense(name: str, x: Array) -> Any:
        return x @ params[f"{name}.weight"] + params[f"{name}.bias"]

    x, updated = (params["wte.weight"][token] + params["wpe.weight"][position])[None], []
    for i, (keys, values) in enumerate(cache):
        q, k, v = dense(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x)).reshape(3, 12, 1, 64)
        keys = lax.dynamic_update_slice_in_dim(keys, k, position, 1)
        values = lax.dynamic_update_slice_in_dim(values, v, position, 1)
        updated.append((keys, values))
        scores = jnp.einsum("hd,hsd->hs", q[:, 0], keys) / 8
        weights = jax.nn.softmax(jnp.where(jnp.arange(keys.shape[1]) <= position, scores, -jnp.inf))
        x += dense(f"h.{i}.attn.c_proj", jnp.einsum("hs,hsd->hd", weights, values).reshape(1, -1))
        x += dense(
            f"h.{i}.mlp.c_proj", jax.nn.gelu(dense(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x)))
        )
    return jnp.einsum("bd,vd->bv", norm("ln_f", x), params["wte.weight"]), updated


def peer_after(params: Any, prompt: Any, slots: int) -> Callable[[], Any]:
    cache = [(jnp.zeros((12, slots, 64)), jnp.zeros((12, slots, 64))) for _ in range(12)]
    positions = itertools.count()

    def step(token: int = TOKEN) -> Any:
        nonlocal cache
        logits, cache = peer_step(params, cache, np.int32(token), np.int32(next(positions)))
        return np.asarray(logits)

    for token in prompt:
        step(token)
    return step


def ours_after(folder: Path, prompt: Any) -> Callable[[], Any]:
    module = ij.load(folder / "gpt2.vmfb")
    for start in range(0, len(prompt), CHUNK):
        module.encode(prompt[None, start : start + CHUNK], start, [len(prompt)])
    return functools.partial(module.decode, np.int32([TOKEN]))


def main(scratch: Path) -> None:
    dtypes = ("float32", "float16")
    for dtype in dtypes:
        gpt2.export(scratch / dtype, weight_dtype=dtype)
    config = checkpoint.read_config(gpt2.DEFAULT_MODEL)
    params = jax.device_put(checkpoint.read_weights(gpt2.DEFAULT_MODEL, config))

    print(timing.setting())
    print("| Prompt | `jax.jit` ms | float32 ms | Speed-up | float16 ms | Speed-up |")
    print("|---|---|---|---|---|---|")
    for length, slots in CASES:
        prompt = np.random.default_rng(0).integers(0, 10_000, length, np.int32)
        rivals = {"jax": peer_after(params, prompt, slots)}
        rivals |= {dtype: ours_after(scratch / dtype, prompt) for dtype in dtypes}
        np.testing.assert_allclose(rivals["float32"](), rivals["jax"](), atol=2e-3)
        times = timing.interleaved(rivals, ROUNDS, CALLS)
        cells = [str(length), timing.milliseconds(times["jax"])]
        for dtype in dtypes:
            cells += [
                timing.milliseconds(times[dtype]),
                f"{timing.ratio(times['jax'], times[dtype]):.2f}x",
            ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
