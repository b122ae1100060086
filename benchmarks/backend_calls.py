"""The backend's cost per call, beside the CPU backend's, and its memory over many calls."""

import functools
import gc
import resource
from pathlib import Path

import jax
import numpy as np
import timing

CALLS, EXECUTABLES, BATCH = 200_000, 200, 200


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


@jax.jit
def tiny(x: jax.Array) -> jax.Array:
    return x * 2 + 1


def call(x: jax.Array, count: int) -> None:
    for _ in range(count):
        tiny(x).block_until_ready()


def compile_and_drop(x: jax.Array, count: int) -> None:
    for _ in range(count):
        jax.jit(lambda x: x - 1)(x)


def main() -> None:
    print(timing.setting())
    xs = {name: jax.device_put(np.ones(8, "f4"), jax.devices(name)[0]) for name in ("cpu", "iree")}
    times = timing.interleaved({n: functools.partial(call, x, BATCH) for n, x in xs.items()}, 25, 5)
    cpu, ours = (1e6 * np.median(times[name]) / BATCH for name in xs)
    slowdown = timing.ratio(times["iree"], times["cpu"])
    print(f"A tiny call: {ours:.1f} us, {slowdown:.2f}x the CPU backend's {cpu:.1f} us")
    for work, count, what in (
        (call, CALLS, "calls"),
        (compile_and_drop, EXECUTABLES, "executables"),
    ):
        work(xs["iree"], count // 10)
        before = resident_megabytes()
        work(xs["iree"], count)
        print(f"Memory over {count:,} {what}: {resident_megabytes() - before:+.1f} MB")


if __name__ == "__main__":
    main()
