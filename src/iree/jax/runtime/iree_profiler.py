"""Times the kernels that IREE dispatches itself, with its profiler and in another process."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from iree.jax.errors import Error
from iree.jax.format import descriptors, files
from iree.jax.format.arrays import Array, as_bytes
from iree.jax.format.manifest import WEIGHTS_SCOPE
from iree.jax.runtime import tools
from iree.jax.runtime.device import Device

CALLS = 10
# The profiler loses events if its thread is kept waiting, and now and then cuts its file short.
_ATTEMPTS = 3


def measure(
    module: bytes,
    weights_file: BinaryIO | None,
    function: str,
    arrays: Sequence[Array],
    device: Device,
) -> dict[str, tuple[int, float]]:
    """The launches of each kernel in all `CALLS`, and their seconds."""
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            table = _statistics(module, weights_file, function, arrays, device)
        except Error as error:
            if attempt == _ATTEMPTS or "DATA_LOSS" not in str(error):
                raise
            continue
        summary, *rows = map(json.loads, table.splitlines())
        if not (lost := summary["dropped_record_count"]):
            return {
                row["function_name"]: (row["sample_count"], row["total_duration_ns"] / 1e9)
                for row in rows
                if row.get("row_type", "").endswith("_function") and row.get("total_duration_ns")
            }
    raise Error(
        f"IREE's profiler lost {lost:,} events, so launches and times would be too low. "
        "Profile on an idle machine, or with fewer iterations."
    )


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
    flags += ["--device_profiling_output=profile", f"--benchmark_min_time={CALLS}x"]
    # The profiler keeps 4,096 events between two flushes.
    flags.append("--device_profiling_flush_interval_ms=1")
    with files.temporary_folder() as folder:
        shared: list[int] = []
        (folder / "module.vmfb").write_bytes(module)
        if weights_file:
            # The tool takes the format from the suffix.
            shared = _hand_over(weights_file, folder / "weights.irpa")
            flags.append(f"--parameters={WEIGHTS_SCOPE}=weights.irpa")
        for index, array in enumerate(arrays):
            (folder / f"{index}.bin").write_bytes(as_bytes(array).data)
            type_ = "x".join(map(str, (*array.shape, f"*{8 * array.itemsize}")))
            # Without the quotes, a scalar's leading star would mean a file of many arrays.
            flags.append(f'--input="{type_}"=@{index}.bin')
        tools.run("iree-benchmark-module", *flags, folder=folder, descriptors=shared)
        return tools.run("iree-profile", "statistics", "--format=jsonl", "profile", folder=folder)


def _hand_over(file: BinaryIO, path: Path) -> list[int]:
    """Puts an open file at `path` for a tool, and returns the descriptors that it must inherit."""
    if alias := descriptors.path_of(file):
        path.symlink_to(alias)
        return [file.fileno()]
    file.seek(0)
    with path.open("wb") as copy:
        shutil.copyfileobj(file, copy)
    return []
