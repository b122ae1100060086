"""On a GPU without float64, its arithmetic in integers gives IEEE 754's bits."""

import re

import jax
import jax.numpy as jnp
import numpy as np

import iree.jax as ij

from helpers import call_in_new_process, needs_vulkan

INFO = np.finfo(np.float64)
SPECIAL = [0, 0.5, 1, 1.5, 3, 2**52, 2**53 - 1, 1 + INFO.eps, 1 - INFO.epsneg, INFO.epsneg, 1e-40]
SPECIAL += [INFO.tiny, INFO.smallest_subnormal, INFO.max, 2.0**128 - 2.0**103, np.inf, np.nan]


def operands():
    """All pairs of special numbers, any bits, near numbers, and short ones that round from ties."""
    rng, special = np.random.default_rng(0), np.concatenate([SPECIAL, np.negative(SPECIAL)])
    anything = rng.integers(0, 2**64, (2, 3000), np.uint64).view(np.float64)
    near = rng.normal(size=(2, 3000)) * 2.0 ** rng.integers(-30, 30, (2, 3000))
    short = rng.integers(-(2**27), 2**27, (2, 3000)) * 2.0 ** rng.integers(-28, 28, (2, 3000))
    cancelling = near[0] * (1 + INFO.eps * rng.integers(-4, 4, (2, 3000)))
    pairs = np.reshape(np.meshgrid(special, special), (2, -1))
    x, y = np.concatenate([pairs, anything, near, short, cancelling], 1)
    return x, y, rng.integers(-(2**63), 2**63, len(x)) >> rng.integers(0, 64, len(x))


def arithmetic(xp, x, y, n):
    fitting = xp.where(abs(x) < 2.0**63, x, 0)
    return {
        "add": x + y,
        "subtract": x - y,
        "multiply": x * y,
        "divide": x / y,
        "sqrt": xp.sqrt(x),
        "floor": xp.floor(x),
        "ceil": xp.ceil(x),
        "maximum": xp.maximum(abs(x), -y - 7),
        "compare": xp.stack([x < y, x <= y, x == y, x != y, x > y]),
        "narrow": x.astype("float32"),
        "widen": n.astype("int32").view("float32").astype("float64"),
        "to int64": fitting.astype("int64"),
        "from int64": n.astype("float64"),
        "from uint64": n.astype("uint64").astype("float64"),
        "from int32": n.astype("int32").astype("float64"),
    }


@needs_vulkan
def test_each_operation_is_rounded_correctly(tmp_path):
    given = operands()
    with jax.enable_x64():
        artifact = ij.export(lambda x, y, n: arithmetic(jnp, x, y, n), *given, target="vulkan")
    found = call_in_new_process(artifact, given, tmp_path)
    with np.errstate(all="ignore"):
        for name, expected in arithmetic(np, *given).items():
            np.testing.assert_array_equal(found[name], expected, name, strict=True)
            zeros = expected == 0
            assert (np.signbit(found[name]) == np.signbit(expected))[zeros].all(), name


def test_metals_source_has_no_doubles(tmp_path):
    with jax.enable_x64():
        artifact = ij.export(lambda x: (x @ x).sum(1), np.ones((64, 64)), target="metal")
    artifact.save(path := tmp_path / "m.vmfb")
    assert b"soft_FAdd" in path.read_bytes() and not re.search(rb"\bdouble\d?\b", path.read_bytes())
