"""The `iree-jax` command."""

import argparse
import importlib.metadata
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import iree.jax as ij
from iree.jax.cli import batch, compiling, gpt2, lm, machine, modules


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="iree-jax", description="Compile JAX programs with IREE, and run them without JAX."
    )
    parser.add_argument(
        "--version", action="version", version=importlib.metadata.version("iree-jax")
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for group in (compiling, modules, batch, machine, lm, gpt2):
        group.add_commands(commands)
    arguments, rest = parser.parse_known_args(argv)
    # argparse leaves over the values that come after an option.
    if rest and ("values" not in arguments or any(word.startswith("--") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.values += rest
    # On Windows a pipe has the system's code page, which lacks most of what a model may write.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments.run(arguments)
    except BrokenPipeError:
        # The reader has seen enough. Python would complain once more when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ij.Error, OSError, MemoryError) as error:
        lines = str(error).splitlines() or [type(error).__name__]
        print("iree-jax:", *(line.strip() for line in lines), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 130
    return 0
