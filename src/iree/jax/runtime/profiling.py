"""Which kernels a procedure spends its time in, as IREE's own profiler sees it."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from iree.jax.errors import Error, SignatureError
from iree.jax.format import envelope, files
from iree.jax.format.arrays import Array, as_bytes
from iree.jax.format.files import StrPath
from iree.jax.format.manifest import WEIGHTS_SCOPE
from iree.jax.runtime import archives, cpu, pairs, tools, weights
from iree.jax.runtime.arguments import choose_function, flatten_call
from iree.jax.runtime.device import Device
from iree.jax.runtime.executable import Executable

_CALLS = 10
# The profiler loses events if its thread is kept waiting, and now and then cuts its file short.
_ATTEMPTS = 3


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
    arguments: dict[str, Any],
    device: str | None = None,
    *,
    threads: int | None = None,
) -> list[KernelTime]:
    """Times the kernels of a saved module's procedure, and returns the slowest first.

    It makes ten calls with these keyword arguments, in another process and from the first state.
    `device` and `threads` are as for `load`.
    """
    path = files.as_path(path)
    data, manifest, file = pairs.read(path, lambda module, _, id_: weights.file_beside(module, id_))
    with file or contextlib.nullcontext():
        # Loading makes all the checks that IREE's tool does not.
        index = archives.mapped(file, manifest.weights) if file else None
        opened = Executable(data, manifest, index, device, str(path), threads).device
        signatures = {signature.name: signature for signature in manifest.procedures}
        if procedure not in signatures:
            raise SignatureError(f"{path} has no procedure {procedure!r}.")
        arrays = flatten_call(signatures[procedure], (), arguments)
        function = choose_function(signatures[procedure], arrays).name
        with envelope.trailer_of(data, str(path)) as trailer:
            _, code, lines = trailer.best_level(cpu.features)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                table = _statistics(code, file, function, arrays, opened)
            except Error as error:
                if attempt == _ATTEMPTS or "DATA_LOSS" not in str(error):
                    raise
                continue
            summary, *rows = map(json.loads, table.splitlines())
            if not (lost := summary["dropped_record_count"]):
                break
        else:
            raise Error(
                f"IREE's profiler lost {lost:,} events, so launches and times would be too low. "
                "Profile on an idle machine, or with fewer iterations."
            )
    kernels = [
        KernelTime(
            row["function_name"],
            row["sample_count"] / _CALLS,
            row["total_duration_ns"] / _CALLS / 1e9,
            tuple(lines.get(row["function_name"], ())),
        )
        for row in rows
        if row.get("row_type", "").endswith("_function") and row.get("total_duration_ns")
    ]
    return sorted(kernels, key=lambda kernel: -kernel.seconds)


def _statistics(
    module: bytes,
    weights_file: BinaryIO | None,
    function: str,
    arrays: Sequence[Array],
    device: Device,
) -> str:
    """The tool gets the files that were opened, since a save may replace those at their paths."""
    events = "host-execution" if device.shares_host_memory else "dispatch"
    flags = ["--module=module.vmfb", f"--function={function}", f"--device={device.uri}"]
    flags.append(f"--task_topology_group_count={device.workers or 0}")
    flags += [f"--device_profiling_mode={events},executable-metadata"]
    flags += ["--device_profiling_output=profile", f"--benchmark_min_time={_CALLS}x"]
    # The profiler keeps 4,096 events between two flushes.
    flags.append("--device_profiling_flush_interval_ms=1")
    with files.temporary_folder() as folder:
        shared = []
        (folder / "module.vmfb").write_bytes(module)
        if weights_file:
            # The tool takes the format from the suffix.
            (folder / "weights.irpa").symlink_to(Path(files.alias(weights_file)).absolute())
            flags.append(f"--parameters={WEIGHTS_SCOPE}=weights.irpa")
            shared.append(weights_file.fileno())
        for index, array in enumerate(arrays):
            (folder / f"{index}.bin").write_bytes(as_bytes(array).data)
            type_ = "x".join(map(str, (*array.shape, f"*{8 * array.itemsize}")))
            # Without the quotes, a scalar's leading star would mean a file of many arrays.
            flags.append(f'--input="{type_}"=@{index}.bin')
        tools.run("iree-benchmark-module", *flags, folder=folder, descriptors=shared)
        return tools.run("iree-profile", "statistics", "--format=jsonl", "profile", folder=folder)
