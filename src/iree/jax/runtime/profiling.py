"""Which kernels a procedure spends its time in."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from iree.jax.errors import SignatureError
from iree.jax.format import envelope, files, frames
from iree.jax.format.arrays import Array
from iree.jax.format.files import StrPath
from iree.jax.runtime import archives, cpu, iree_profiler, pairs, weights
from iree.jax.runtime.arguments import choose_function, flatten_call
from iree.jax.runtime.callbacks import Functions
from iree.jax.runtime.contexts import Context
from iree.jax.runtime.executable import Executable
from iree.jax.runtime.iree_profiler import CALLS

# The runner's clock is compared with ours over at least this long.
_SECONDS_OF_CALIBRATION = 0.05


@dataclass(frozen=True)
class KernelTime:
    """A kernel's launches and seconds in one call, and the lines of Python that it came from."""

    name: str
    launches: float
    seconds: float
    lines: tuple[str, ...]


def profile(
    path: StrPath,
    procedure: str,
    arguments: Mapping[str, Any] | Sequence[Any],
    device: str | None = None,
    *,
    threads: int | None = None,
    callbacks: Functions | None = None,
) -> list[KernelTime]:
    """Times the kernels of a saved module's procedure, and returns the slowest first.

    It makes ten calls from the first state, with a dict of keyword arguments or a tuple of others.
    `device`, `threads` and `callbacks` are as for `load`.
    """
    path = files.as_path(path)
    data, manifest, file = pairs.read(path, lambda module, _, id_: weights.file_beside(module, id_))
    with file or contextlib.nullcontext():
        # Loading makes all the checks that IREE's tool does not.
        index = archives.mapped(file, manifest.weights) if file else None
        executable = Executable(data, manifest, index, device, str(path), threads, callbacks)
        signatures = {signature.name: signature for signature in manifest.procedures}
        if procedure not in signatures:
            raise SignatureError(f"{path} has no procedure {procedure!r}.")
        arrays = flatten_call(signatures[procedure], *_args_and_kwargs(arguments))
        function = choose_function(signatures[procedure], arrays).name
        with envelope.trailer_of(data, str(path)) as trailer:
            _, code, lines = trailer.best_level(cpu.features)
        if executable.context.flags.kernels is None:
            found = iree_profiler.measure(code, file, function, arrays, executable.device)
        else:
            found = _ask_the_runner(executable.context, function, arrays)
    kernels = [
        KernelTime(name, launches / CALLS, seconds / CALLS, tuple(lines.get(name, ())))
        for name, (launches, seconds) in found.items()
    ]
    return sorted(kernels, key=lambda kernel: -kernel.seconds)


def _args_and_kwargs(arguments: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(arguments, Mapping):
        return (), dict(arguments)
    if isinstance(arguments, tuple | list):
        return tuple(arguments), {}
    kind = type(arguments).__name__
    raise SignatureError(f"profile takes its arguments in a dict or a tuple, not as {kind}.")


def _ask_the_runner(
    context: Context, function: str, arrays: Sequence[Array]
) -> dict[str, tuple[int, float]]:
    """A CPU's module counts each kernel's launches, and the ticks of the processor's clock."""
    frame, names = np.frombuffer(context.flags.memory, "<i8"), context.flags.kernels or []

    def call() -> tuple[float, int]:
        context.callers[function].call(arrays)
        return time.perf_counter(), int(frame[frames.CLOCK])

    frame[frames.IS_PROFILING] = 1
    (start, first_tick), *_, (end, last_tick) = (call() for _ in range(CALLS))
    counts = frame[frame[frames.PROFILE] :][: 2 * len(names)].reshape(-1, 2).tolist()
    if end - start < _SECONDS_OF_CALIBRATION:
        time.sleep(_SECONDS_OF_CALIBRATION)
        end, last_tick = call()
    tick = (end - start) / max(last_tick - first_tick, 1)
    return {name: (n, ticks * tick) for name, (n, ticks) in zip(names, counts, strict=True) if n}
