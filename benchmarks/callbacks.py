"""What one `pure_callback` costs, in a loop that does little else."""

import ctypes
import statistics

import jax
import numpy as np
from c_libraries import Instance
from contest import Rival, Row, Table, assert_agree, in_turns, new_folder, normal, ratio
from jax import lax
from page import JAX, OURS, duration, times

import iree.jax as ij

_STEPS, _STATE = 200, normal(8)
_HALVE = """#include "loop.h"
int halve(void *context, const float *x, float *out) {
  for (int i = 0; i < LOOP_HALVE_X_SIZE; i++) out[i] = x[i] / 2;
  return 0;
}
"""


def halve(x: np.ndarray) -> np.ndarray:
    return x / 2


def _loop(x: jax.Array) -> jax.Array:
    return lax.fori_loop(0, _STEPS, lambda _, x: jax.pure_callback(halve, x, x) + 1, x)


def _row(ours: Rival) -> Row:
    jitted = jax.jit(_loop)
    assert_agree(ours(), jitted(_STATE), 1e-6)
    found = in_turns({OURS: ours, JAX: lambda: jitted(_STATE).block_until_ready()})
    each = duration(statistics.median(found[OURS]) / _STEPS)
    return Row({OURS: each, f"Over {JAX}": times(ratio(found[JAX], found[OURS]))})


def _in_python() -> Row:
    module = ij.export(_loop, _STATE).load(callbacks={"halve": halve})
    return _row(lambda: module(_STATE))


def _in_c() -> Row:
    folder, out = new_folder(), np.zeros_like(_STATE)
    (folder / "halve.c").write_text(_HALVE)
    library = Instance(ij.export_c(_loop, _STATE, path=folder / "loop"), folder / "halve.c")
    library.code.loop_set_halve(library.handle, library.code.halve, ctypes.c_void_p())

    def call() -> np.ndarray:
        library.call("loop_main", _STATE, out)
        return out

    return _row(call)


TABLE = Table()
TABLE.add("A module calls Python", _in_python)
TABLE.add("A C library calls C", _in_c)
