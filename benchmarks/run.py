"""Measures the tables of docs/performance.md. Run it on an idle machine."""

import argparse
import importlib
import logging
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import machine
import page


def measure(table: str, only: list[str], rounds: int) -> dict[str, Any]:
    """Each row of a table, or None for one that was not chosen."""
    # Only here, since JAX and BLAS must start in the table's own process.
    import contest

    # jax2onnx reports every step.
    logging.disable(logging.INFO)
    contest.ROUNDS = rounds
    rows = importlib.import_module(table).TABLE.rows
    found: dict[str, Any] = dict.fromkeys(rows)
    with tempfile.TemporaryDirectory() as scratch:
        contest.start(scratch)
        for name in (name for name in rows if any(text in name for text in only)):
            try:
                row = rows[name]()
            except Exception as error:  # One wrong answer must not cost the other rows.
                traceback.print_exc()
                row = contest.Row({page.FAILURE: type(error).__name__})
            found[name] = row._asdict() | {"software": machine.software()}
            cells = "; ".join(f"{column} {text}" for column, text in row.cells.items())
            print(f"{name}: {cells}", flush=True)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tables", nargs="*", metavar="TABLE", help=f"some of {', '.join(page.TABLES)}")
    add("--only", action="append", metavar="TEXT", help="run the rows whose names contain this")
    add("--rounds", type=int, default=7, help="how many turns each rival has")
    add("--write-docs", action="store_true", help="update the page, its chart and the README")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(page.TABLES):
        parser.error(f"there is no table {unknown.pop()!r}, only {', '.join(page.TABLES)}")
    # It would keep the peers' BLAS from this CPU's best kernels.
    os.environ.pop("OPENBLAS_CORETYPE", None)

    results, has_failed = page.Results.read(machine.processor()), False
    for table in arguments.tables or page.TABLES:
        start = time.perf_counter()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows = process.submit(measure, table, arguments.only or [""], arguments.rounds).result()
        print(f"The table {table} took {time.perf_counter() - start:.0f} s.\n", flush=True)
        has_failed |= any(page.FAILURE in row["cells"] for row in rows.values() if row)
        results.update(table, rows)
        if arguments.write_docs:
            page.write(results)
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
