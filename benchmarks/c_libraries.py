"""C libraries, beside `jax.jit` and beside our module in Python."""

import ctypes
import statistics
import subprocess
from pathlib import Path
from typing import Any

import gpt2_contests
import jax
import machine
import networks
import numpy as np
from contest import Rival, Row, Table, assert_agree, in_turns, new_folder, ratio
from gpt2_contests import CHUNK, PROMPT
from page import JAX, ROOT, duration, times

import iree.jax as ij
from iree.jax.models import gpt2

_REPEATS = 1000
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


def _row(ours: Rival, peer: Rival, label: str, repeats: int = 1, calls: int | None = None) -> Row:
    """One call of `ours` does the work `repeats` times."""
    found = in_turns({ours: ours, peer: peer}, calls)
    each = [seconds / repeats for seconds in found[ours]]
    speedup = times(ratio(found[peer], each))
    return Row({"From C": duration(statistics.median(each)), "Peer": label, "Speed-up": speedup})


def _policy() -> Row:
    work, folder = networks.MODELS["Control policy"](), new_folder()
    (x,), jitted = work.arguments, jax.jit(work.model)
    (folder / "repeat.c").write_text(_REPEAT)
    ours = Instance(ij.export_c(work.model, x, path=folder / "policy"), folder / "repeat.c")
    out, on_device = np.zeros_like(jitted(x)), jax.device_put(x)
    row = _row(
        lambda: ours.call("repeat", x, out, _REPEATS),
        lambda: jitted(on_device).block_until_ready(),
        f"{JAX}, with arrays on its device",
        _REPEATS,
    )
    assert_agree(out, jitted(x), work.tolerance)
    return row


def _decode(weight_dtype: str) -> Row:
    library = gpt2.export_c(new_folder(), weight_dtype=weight_dtype)
    ours, peer = (
        Instance(library, ROOT / "examples/c/pool.c"),
        gpt2_contests.decoder(1, weight_dtype),
    )
    pool = ours.create("pool_create", machine.cores())
    ours.code.gpt2_set_parallel_for(ours.handle, ours.code.pool_parallel_for, pool)
    prompt, expected = gpt2_contests.text(1, PROMPT), peer()
    logits, length = np.zeros_like(expected), np.int32([PROMPT])
    for start in range(0, PROMPT, CHUNK):
        ours.call(
            "gpt2_encode", prompt[:, start : start + CHUNK], np.int32([start]), length, logits
        )

    def decode() -> None:
        ours.call("gpt2_decode", prompt[:, 0], logits)

    decode()
    assert_agree(logits, expected, 1e-5)
    row = _row(decode, peer, "our module, from Python", calls=5)
    ours.code.gpt2_destroy(ours.handle)
    ours.code.pool_destroy(pool)
    return row


TABLE = Table()
TABLE.add("Control policy", _policy)
TABLE.add("GPT-2 decode, float32", _decode, "float32")
TABLE.add("GPT-2 decode, int8", _decode, "int8")
