"""Times rivals in turns, so that a busy moment of the machine falls on all of them."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version


def interleaved(
    rivals: Mapping[str, Callable[[], object]], rounds: int, calls: int
) -> dict[str, list[float]]:
    """For each rival, the median seconds of `calls` calls in each round."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for run in rivals.values():
        run()
    for _ in range(rounds):
        for name, run in rivals.items():
            times[name].append(statistics.median(seconds(run) for _ in range(calls)))
    return times


def ratio(numerators: list[float], denominators: list[float]) -> float:
    """The median over the rounds of one rival's time over another's."""
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def milliseconds(times: list[float]) -> str:
    return f"{1000 * statistics.median(times):.3g}"


def setting() -> str:
    return f"{platform.machine()}, JAX {version('jax')}, IREE {version('iree-base-runtime')}"


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
