"""Turns the columns of Arrow tables into a procedure's arguments, and its results into columns."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from ray.data.block import BlockAccessor
from ray.data.extensions import ArrowTensorArray

from iree.jax.errors import SignatureError
from iree.jax.format import labels, trees
from iree.jax.format.arrays import Array, ArraySpec, is_numpys
from iree.jax.format.manifest import Signature


def of_results(signature: Signature) -> list[str]:
    if isinstance(signature.result, ArraySpec):
        return ["output"]
    return labels.of_results([path for path, _ in trees.paths(signature.result, "result")])


def of_arguments(signature: Signature, columns: Collection[str]) -> list[str]:
    """For each input, the column that has its path, or the longest end of it."""
    if taken := [name for name in of_results(signature) if name in columns]:
        raise SignatureError(
            f"{signature.name}() would overwrite the column {taken[0]!r}. Rename or drop it."
        )
    chosen: list[str] = []
    for path, _ in signature.named_inputs:
        parts = labels.dotted(path).split(".")
        names = path, *(".".join(parts[start:]) for start in range(len(parts)))
        found = next((name for name in names if name in columns and name not in chosen), None)
        if found is None:
            raise SignatureError(
                f"{signature.name}() needs a column {names[1]!r}. The dataset has: "
                f"{', '.join(columns)}."
            )
        chosen.append(found)
    return chosen


def read(table: pa.Table, name: str, spec: ArraySpec) -> Array:
    column, shape = table[name], [len(table)]
    while not column.null_count and _is_list(column.type):
        shortest, longest = pc.min_max(pc.list_value_length(column)).as_py().values()
        if shortest != longest:
            raise _ragged(name)
        column, shape = pc.list_flatten(column), [*shape, longest or 0]
    if column.null_count:
        raise SignatureError(f"The column {name!r} has nulls. Fill them, or drop those rows.")
    array: Array = BlockAccessor.for_block(pa.table({name: column})).to_numpy(name)
    if array.dtype.kind == "O" and isinstance(column.type, pa.BaseExtensionType):
        if len({row.shape for row in array}) > 1:
            raise _ragged(name)
        array = np.stack(list(array))
    array = array.reshape(*shape, *array.shape[1:])
    # Arrow has no bfloat16 or 8-bit floats.
    return (
        array.astype(spec.dtype) if array.dtype.kind == "f" and not is_numpys(spec.dtype) else array
    )


def written(array: Array) -> pa.Array:
    array = array if is_numpys(array.dtype) else array.astype(np.float32)
    return pa.array(array) if array.ndim == 1 else ArrowTensorArray.from_numpy(array)


def _is_list(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _ragged(name: str) -> SignatureError:
    return SignatureError(f"The rows of the column {name!r} differ in length. Pad them to one.")
