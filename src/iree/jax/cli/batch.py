"""`iree-jax batch`, which runs a module over Parquet files on Ray."""

import argparse
import contextlib
import logging
import sys
from pathlib import Path
from typing import Any

import iree.jax as ij
from iree.jax.cli import common
from iree.jax.errors import OptionError, first_line, needs_extra
from iree.jax.format import files


def add_commands(commands: Any) -> None:
    parser = common.add_command(
        commands,
        "batch",
        "run a module over the rows of Parquet files, on a Ray cluster or on this machine",
        _batch,
        "iree-jax batch embed.vmfb texts.parquet -o vectors.parquet\n"
        "iree-jax batch embed.vmfb s3://data/texts -o s3://data/vectors --address auto",
    )
    parser.add_argument("module", type=Path, metavar="FILE.vmfb")
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="a file, a folder or a URI")
    parser.add_argument("-o", "--output", required=True, help="a .parquet, a folder or a URI")
    parser.add_argument("-p", "--procedure", help="needed if the module has several")
    parser.add_argument("--batch-size", type=int, metavar="N", help="the rows in a call")
    parser.add_argument("--concurrency", type=int, metavar="N", help="the number of workers")
    parser.add_argument("--num-cpus", type=int, metavar="N", help="for each worker (default: 1)")
    parser.add_argument(
        "--address", help="of a cluster (default: a running one, or else a new one)"
    )


def _batch(arguments: argparse.Namespace) -> None:
    with needs_extra("ray", "iree-jax batch"):
        import pyarrow as pa
        import ray.data

    procedure, output = common.procedure_of(arguments).name, _local_file(arguments.output)
    inputs = list(map(_input, arguments.inputs))
    try:
        ray.init(arguments.address, include_dashboard=False, logging_level=logging.WARNING)
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = context.raise_original_map_exception = True
        # A file that is named may have any suffix.
        suffixes = None if all(Path(x).is_file() for x in inputs) else ["parquet"]
        results = ij.map_batches(
            ray.data.read_parquet(inputs, file_extensions=suffixes),
            arguments.module,
            procedure=procedure,
            batch_size=arguments.batch_size,
            concurrency=arguments.concurrency,
            num_cpus=arguments.num_cpus,
        )
        if output is None:
            results.write_parquet(arguments.output)
            print(f"Wrote {arguments.output}", file=sys.stderr)
        else:
            print(f"Wrote {_write(results, output):,} rows to {output}", file=sys.stderr)
    except ray.exceptions.RayTaskError as error:
        raise ij.Error(first_line(error.cause)) from None
    except (ray.exceptions.RayError, pa.ArrowException, ValueError, RuntimeError) as error:
        raise ij.Error(first_line(error)) from None
    finally:
        ray.shutdown()


def _input(word: str) -> str:
    if "://" in word:
        return word
    if not Path(word).exists():
        raise ij.ArtifactError(f"{word} cannot be read: there is no such file or folder.")
    return str(Path(word).absolute())


def _local_file(word: str) -> Path | None:
    if "://" in word:
        return None
    path = Path(word)
    if path.suffix.lower() == ".parquet" and not path.is_dir():
        return path
    if path.exists() and (not path.is_dir() or files.has_entries(path)):
        raise OptionError(f"{path} exists. Write to a .parquet, or to a new or empty folder.")
    return path / "results.parquet"


def _write(results: Any, path: Path) -> int:
    """On this machine, as one file that appears only when it is whole."""
    import pyarrow.parquet as pq

    rows, writer = 0, None
    with files.writing(path), files.replacing(path) as draft, contextlib.ExitStack() as stack:
        for table in results.iter_batches(batch_size=2**12, batch_format="pyarrow"):
            writer = writer or stack.enter_context(pq.ParquetWriter(draft, table.schema))
            writer.write_table(table.cast(writer.schema))
            rows += len(table)
        if not rows:
            raise ij.Error("The input has no rows.")
    return rows
