"""`map_batches`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from iree.jax.errors import OptionError, SignatureError, needs_extra
from iree.jax.format import files, trees
from iree.jax.format.arrays import Array, ArraySpec
from iree.jax.format.callbacks import Callback
from iree.jax.format.manifest import Manifest, Signature
from iree.jax.program import artifact
from iree.jax.program.artifact import Artifact
from iree.jax.runtime import pairs, weights

if TYPE_CHECKING:
    from ray.data import Dataset

    from iree.jax.batching.worker import Shipment

_USUAL_BATCH, _BATCHES_IN_A_BLOCK = 32, 8


def map_batches(
    dataset: "Dataset",
    module: files.StrPath | Artifact,
    *,
    procedure: str = "main",
    batch_size: int | None = None,
    concurrency: int | tuple[int, int] | None = None,
    num_cpus: float | None = None,
) -> "Dataset":
    """A Ray dataset with the results of a module for its rows. The workers need no JAX.

    Columns match arguments by name. Results are added as columns: `output` for one array, and
    otherwise each leaf's path. The first axis of every array counts the rows.

    Args:
        module: A saved module, which only this machine needs, or an Artifact.
        procedure: One that writes no state.
        batch_size: The rows in a call. By default it is a static module's own, or else 32.
        concurrency: The number of workers, or its least and most. By default up to one a CPU.
        num_cpus: What Ray reserves for each worker, and so its number of threads. By default 1.
    """
    # Not at the top, so that `from iree.jax import *` needs no Ray.
    with needs_extra("ray", "iree.jax.map_batches"):
        import ray
        from ray.data import ActorPoolStrategy, Dataset

        from iree.jax.batching import columns
        from iree.jax.batching.worker import Worker, static_batches

    if not isinstance(dataset, Dataset):
        raise SignatureError(f"map_batches() needs a Ray dataset, not {type(dataset).__name__}.")
    source, manifest, shipment = _read(module)
    signature = _batchable(manifest, procedure, source)
    if (schema := dataset.schema(fetch_if_missing=False)) is not None:
        columns.of_arguments(signature, schema.names)
    if batch_size is None:
        batch_size = max(static_batches(signature), default=_USUAL_BATCH)
    _check_count("batch_size", batch_size)
    shipped = ray.put(shipment)
    resource = "GPU" if manifest.target.driver in ("cuda", "hip") else "CPU"
    cluster = ray.cluster_resources()
    if concurrency is None:
        concurrency = 1, max(1, int(cluster.get(resource, 1) // (num_cpus or 1)))
    least, most = concurrency if isinstance(concurrency, tuple) else (concurrency, concurrency)
    _check_count("concurrency", least)
    _check_count("the most of concurrency", most, least)
    # A block goes to one worker, and a whole file may be one block.
    blocks = dataset.repartition(target_num_rows_per_block=_BATCHES_IN_A_BLOCK * batch_size)
    return blocks.map_batches(
        Worker,
        fn_constructor_args=(shipped, procedure, source),
        batch_size=batch_size,
        batch_format="pyarrow",
        compute=ActorPoolStrategy(min_size=least, max_size=most),
        num_cpus=_share(cluster.get("CPU", 1), most) if num_cpus is None else num_cpus,
        num_gpus=int(resource == "GPU"),
        udf_modifying_row_count=False,
    )


def _share(cpus: float, workers: int) -> float:
    """If the workers reserved every CPU, the tasks that read and write would wait forever."""
    return next(share for share in (1, 0.5, 0) if share * workers <= max(cpus - 1, 0))


def _check_count(name: str, count: object, least: int = 1) -> None:
    if type(count) is not int or count < least:
        raise OptionError(f"{name} is {count!r}, expected a whole number of {least} or more.")


def _read(module: files.StrPath | Artifact) -> tuple[str, Manifest, "Shipment"]:
    if isinstance(module, Artifact):
        manifest, arrays = artifact.contents(module)
        return repr(module), manifest, (artifact.module_bytes(module), arrays)
    path = files.as_path(module)
    data, manifest, found = pairs.read(path, _mapped_weights)
    return str(path), manifest, (data, found or {})


def _mapped_weights(module: Path, specs: Mapping[str, ArraySpec], id_: str) -> dict[str, Array]:
    entries = dict(weights.open_beside(module, specs, id_).items())
    return {key: np.frombuffer(entries[key].file_view, np.uint8) for key in specs}


def _batchable(manifest: Manifest, procedure: str, source: str) -> Signature:
    signatures = {signature.name: signature for signature in manifest.procedures}
    if (signature := signatures.get(procedure)) is None:
        raise SignatureError(
            f"{source} has no procedure {procedure!r}. It has: {', '.join(signatures)}."
        )
    if needed := [x.name for x in manifest.imports if isinstance(x, Callback) and x.is_required]:
        raise SignatureError(f"{source} needs the callback {needed[0]}, which Ray's workers lack.")
    if manifest.writes_state(procedure):
        raise SignatureError(
            f"{procedure}() writes state, so its results would depend on which worker gets a row. "
            "Use a procedure that only reads, from an export of this release."
        )
    if not signature.inputs:
        raise SignatureError(f"{procedure}() takes no array, and so no rows.")
    for function in signature.functions:
        (first, rows), *others = *function.named_inputs, *trees.paths(function.result, "result")
        for path, spec in ((first, rows), *others):
            if not spec.shape or spec.shape[0] != rows.shape[0]:
                like = f", as that of {first} does" * (path != first)
                raise SignatureError(
                    f"{procedure}(): {path} is {spec}, whose first axis must count the rows{like}."
                )
            if spec.dtype.kind == "c":
                raise SignatureError(f"{procedure}(): {path} is complex, which no column can be.")
    return signature
