"""Which kernels a procedure spends its time in, as IREE's own profiler sees it."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iree.jax.errors import SignatureError
from iree.jax.format import envelope
from iree.jax.format.arrays import as_bytes
from iree.jax.format.files import StrPath
from iree.jax.format.manifest import WEIGHTS_SCOPE
from iree.jax.runtime import tools, weights
from iree.jax.runtime.arguments import flatten_call
from iree.jax.runtime.module import BACKING, load

_CALLS = 10


@dataclass(frozen=True)
class KernelTime:
    """A kernel's launches and seconds in one call, and the lines of Python that it came from."""

    name: str
    launches: float
    seconds: float
    lines: tuple[str, ...]


def profile(
    path: StrPath, procedure: str, arguments: dict[str, Any], device: str | None = None
) -> list[KernelTime]:
    """Times the kernels of a saved module's procedure, and returns the slowest first.

    It makes ten calls with these keyword arguments, in another process and from the first state.
    """
    path = Path(path).absolute()
    # Loading makes all the checks that IREE's tool does not.
    manifest = vars(load(path, device))[BACKING].manifest
    signatures = {signature.name: signature for signature in manifest.procedures}
    if procedure not in signatures:
        raise SignatureError(f"{path} has no procedure {procedure!r}.")
    data, device = envelope.read(path), device or manifest.target.driver
    flags = [f"--module={path}", f"--function={procedure}", f"--device={device}"]
    if manifest.external_weights:
        beside = weights.path_beside(path, envelope.unseal(data, str(path))[1])
        flags.append(f"--parameters={WEIGHTS_SCOPE}={beside}")
    events = "host-execution" if device.startswith("local-") else "dispatch"
    flags += [f"--device_profiling_mode={events},executable-metadata"]
    flags += ["--device_profiling_output=profile", f"--benchmark_min_time={_CALLS}x"]
    with tempfile.TemporaryDirectory(prefix="iree-jax-") as name:
        folder = Path(name)
        for index, array in enumerate(flatten_call(signatures[procedure], (), arguments)):
            (folder / f"{index}.bin").write_bytes(as_bytes(array).data)
            type_ = "x".join(map(str, (*array.shape, f"*{8 * array.itemsize}")))
            # Without the quotes, a scalar's leading star would mean a file of many arrays.
            flags.append(f'--input="{type_}"=@{index}.bin')
        tools.run("iree-benchmark-module", *flags, folder=folder)
        table = tools.run("iree-profile", "statistics", "--format=jsonl", "profile", folder=folder)
    lines = envelope.kernel_lines(data)
    kernels = [
        KernelTime(
            row["function_name"],
            row["sample_count"] / _CALLS,
            row["total_duration_ns"] / _CALLS / 1e9,
            tuple(lines.get(row["function_name"], ())),
        )
        for row in map(json.loads, table.splitlines())
        if row.get("row_type", "").endswith("_function") and row.get("total_duration_ns")
    ]
    return sorted(kernels, key=lambda kernel: -kernel.seconds)
