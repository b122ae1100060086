"""The hash behind JAX's random numbers: Threefry, of two words and 20 rounds."""

from iree.jax.compiler.kernels.functions.floats import shift_left, shift_right
from iree.jax.compiler.kernels.values import Value

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def threefry(first_key: Value, second_key: Value, a: Value, b: Value) -> tuple[Value, Value]:
    keys = first_key, second_key, first_key ^ second_key ^ _PARITY
    a, b = a + first_key, b + second_key
    for group in range(1, 6):
        for places in _ROTATIONS[(group - 1) % 2]:
            a += b
            b = (shift_left(b, places) | shift_right(b, 32 - places)) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return a, b
