"""C libraries against jax.jit and against our module in Python. Run it on an idle machine."""

import ctypes
import functools
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import machine
import numpy as np
import timing
import workloads

import iree.jax as ij
from iree.jax.models import gpt2

_EXAMPLES = Path(__file__).parents[1] / "examples/c"
_ROUNDS, _REPEATS, _PROMPT, _CHUNK = 25, 1000, 96, 32
# ctypes takes longer over a call than the policy does.
_REPEAT = """#include "policy.h"
int repeat(policy_t *policy, const float *x, float *out, int count) {
  int status = 0;
  while (count--) status |= policy_main(policy, x, out);
  return status;
}
"""


class Instance:
    """A library and more C, built as a shared library. Calls take NumPy arrays."""

    def __init__(self, library: ij.CLibrary, more: Path) -> None:
        shared = library.source.with_suffix(".so")
        files = [library.source, library.kernels, more]
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", *files, "-lm", "-o", shared], check=True)
        self.code = ctypes.CDLL(str(shared))
        weights = library.weights and bytes(library.weights)
        self.handle = self.create(f"{library.name}_create", weights)

    def create(self, name: str, argument: Any) -> ctypes.c_void_p:
        function = self.code[name]
        function.restype = ctypes.c_void_p
        if not (pointer := function(argument)):
            raise RuntimeError(f"{name} failed")
        return ctypes.c_void_p(pointer)

    def call(self, name: str, *arguments: Any) -> None:
        pointers = (x.ctypes if isinstance(x, np.ndarray) else x for x in arguments)
        if status := self.code[name](self.handle, *pointers):
            raise RuntimeError(f"{name} returned {status}")


def policy(folder: Path) -> str:
    work = workloads.INFERENCE["Control policy"]()
    model = functools.partial(work.apply, work.weights)
    (folder / "repeat.c").write_text(_REPEAT)
    ours = Instance(ij.export_c(model, work.x, path=folder / "policy"), folder / "repeat.c")
    jitted, x = jax.jit(model), jax.device_put(work.x)
    out = np.zeros_like(jitted(x))

    def repeated(call: Callable[[], object]) -> Callable[[], None]:
        def run() -> None:
            for _ in range(_REPEATS):
                call()

        return run

    rivals = {
        "C": lambda: ours.call("repeat", work.x, out, _REPEATS),
        "NumPy": repeated(lambda: np.asarray(jitted(work.x))),
        "device": repeated(lambda: jitted(x).block_until_ready()),
    }
    times = timing.interleaved(rivals, _ROUNDS, 3)
    np.testing.assert_allclose(out, jitted(x), atol=1e-5)
    peers = {"NumPy": "`jax.jit`, NumPy in and out", "device": "`jax.jit`, arrays on its device"}
    # The milliseconds of a thousand calls.
    return "\n".join(_row("Control policy", times, peer, peers[peer], "µs") for peer in peers)


def decode(folder: Path, weight_dtype: str) -> str:
    gpt2.export(folder, weight_dtype=weight_dtype)
    module, threads = ij.load(folder / "gpt2.vmfb"), len(os.sched_getaffinity(0))
    ours = Instance(gpt2.export_c(folder, weight_dtype=weight_dtype), _EXAMPLES / "pool.c")
    pool = ours.create("pool_create", threads)
    ours.code.gpt2_set_parallel_for(ours.handle, ours.code.pool_parallel_for, pool)

    prompt = np.random.default_rng(0).integers(0, 50000, (_PROMPT // _CHUNK, 1, _CHUNK), np.int32)
    length, token = np.int32([_PROMPT]), prompt[0, :, 0].copy()
    for index, chunk in enumerate(prompt):
        logits = np.zeros_like(module.encode(chunk, index * _CHUNK, length))
        ours.call("gpt2_encode", chunk, np.int32([index * _CHUNK]), length, logits)
    rivals = {
        "C": lambda: ours.call("gpt2_decode", token, logits),
        "Python": lambda: module.decode(token),
    }
    times = timing.interleaved(rivals, _ROUNDS, 5)
    rivals["C"]()
    np.testing.assert_allclose(logits, module.decode(token), atol=1e-3)
    ours.code.gpt2_destroy(ours.handle)
    ours.code.pool_destroy(pool)
    name = f"GPT-2 decode, {weight_dtype}, {threads} threads"
    return _row(name, times, "Python", "our module, from Python", "ms")


def _row(name: str, times: dict[str, list[float]], peer: str, label: str, unit: str) -> str:
    ours, theirs = (f"{timing.milliseconds(times[side])} {unit}" for side in ("C", peer))
    return (
        f"| {name} | {ours} | {label} | {theirs} | {timing.ratio(times[peer], times['C']):.3g}x |"
    )


def main() -> None:
    print(f"{machine.processor()}, {timing.setting()}\n")
    print("| Work | From C | Peer | Its time | Speed-up |\n|---|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        print(policy(Path(scratch)), flush=True)
        for weight_dtype in ("float32", "int8"):
            print(decode(Path(scratch, weight_dtype), weight_dtype), flush=True)


if __name__ == "__main__":
    main()
