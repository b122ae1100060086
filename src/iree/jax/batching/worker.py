"""What runs in each of Ray's workers."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import ray

from iree.jax.batching import columns
from iree.jax.format import envelope
from iree.jax.format.arrays import Array
from iree.jax.format.manifest import Signature
from iree.jax.runtime import arguments, weights
from iree.jax.runtime.executable import Executable

# A sealed module, and its external weights. The workers of one machine share their memory.
Shipment = tuple[bytes, dict[str, Array]]


def static_batches(signature: Signature) -> list[int]:
    """The numbers of rows that a procedure takes, in order, unless it takes any."""
    sizes = [function.inputs[0].shape[0] for function in signature.functions]
    return sorted(set(sizes) - {0}) if all(isinstance(n, int) for n in sizes) else []


class Worker:
    def __init__(self, shipped: "ray.ObjectRef[Shipment]", procedure: str, source: str) -> None:
        data, arrays = ray.get(shipped)
        manifest, _ = envelope.unseal(data, source)
        index = weights.IndexInMemory(arrays) if arrays else None
        threads = max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))
        (self._signature,) = (x for x in manifest.procedures if x.name == procedure)
        executable = Executable(data, manifest, index, None, source, threads)
        self._call = executable.procedure(self._signature)
        self._batches = static_batches(self._signature)

    def __call__(self, table: pa.Table) -> pa.Table:
        signature = self._signature
        names = columns.of_arguments(signature, table.column_names)
        arrays = [columns.read(table, *x) for x in zip(names, signature.inputs, strict=True)]
        step = max(self._batches, default=len(table))
        parts = [self._run([x[i : i + step] for x in arrays]) for i in range(0, len(table), step)]
        for name, pieces in zip(
            columns.of_results(signature), zip(*parts, strict=True), strict=True
        ):
            table = table.append_column(name, columns.written(np.concatenate(pieces)))
        return table

    def _run(self, arrays: Sequence[Array]) -> list[Array]:
        rows = len(arrays[0])
        size = next((n for n in self._batches if n >= rows), rows)
        if size > rows:
            # With a real row, since zeros might fail the program's checks.
            arrays = [x[np.minimum(np.arange(size), rows - 1)] for x in arrays]
        keywords = arguments.as_keywords(self._signature, arrays)
        fitted = arguments.flatten_call(self._signature, (), keywords)
        return [result[:rows] for result in self._call(fitted)]
