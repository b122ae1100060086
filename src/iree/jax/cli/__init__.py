"""The `iree-jax` command."""

import argparse
import importlib.metadata
import os
import sys
from collections.abc import Sequence

import iree.jax as ij
from iree.jax.cli import gpt2


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="iree-jax", description="JAX programs on IREE.")
    parser.add_argument(
        "--version", action="version", version=importlib.metadata.version("iree-jax")
    )
    gpt2.add_commands(parser.add_subparsers(required=True, metavar="COMMAND"))
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except BrokenPipeError:
        # The reader has seen enough. Python would complain once more when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ij.Error, OSError) as error:
        print("iree-jax:", *(line.strip() for line in str(error).splitlines()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 130
    return 0
