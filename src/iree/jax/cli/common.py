"""Options and output that several commands share."""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import iree.jax as ij
from iree.jax.errors import OptionError


def add_command(commands: Any, name: str, summary: str, run: Any, examples: str = "") -> Any:
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=examples and "examples:\n" + "".join(f"  {x}\n" for x in examples.splitlines()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    return parser


def add_json_option(parser: Any) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def add_format_option(parser: Any) -> None:
    parser.add_argument(
        "--format",
        choices=("vmfb", "c"),
        default="vmfb",
        help="a module for IREE's runtime (the default), or a C library that needs none",
    )


def add_target_options(parser: Any) -> None:
    group = parser.add_argument_group("target")
    group.add_argument("--target", default="host", help="one of `iree-jax targets` (default: host)")
    group.add_argument("--cpu", help="LLVM's name for the processor, such as x86-64-v3")
    group.add_argument("--features", default="", help="instruction sets, such as +dotprod,+i8mm")
    group.add_argument("--architecture", help="the GPU's, such as sm_89 or gfx1100")
    group.add_argument(
        "--flag", action="append", default=[], help="for iree-compile: --flag=--name=value"
    )


def target_of(arguments: argparse.Namespace) -> "ij.Target":
    return ij.Target(
        arguments.target,
        cpu=arguments.cpu,
        features=arguments.features,
        architecture=arguments.architecture,
        flags=arguments.flag,
    )


def procedure_of(arguments: argparse.Namespace) -> "ij.ProcedureInfo":
    procedures = ij.inspect(arguments.module).procedures
    name = arguments.procedure or (next(iter(procedures)) if len(procedures) == 1 else None)
    if name not in procedures:
        raise OptionError(
            f"Choose a procedure of {arguments.module} with --procedure: {', '.join(procedures)}."
        )
    return procedures[name]


def report(arguments: argparse.Namespace, data: Any, lines: Iterable[str]) -> None:
    text = json.dumps(data, indent=2) if arguments.json else "\n".join(lines)
    # A path need not be text in any encoding.
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def conclude(arguments: argparse.Namespace, found: "ij.Report", failure: str) -> None:
    data = {"ok": found.ok, "compared": found.compared, "differences": found.differences}
    report(arguments, data, [str(found)])
    if not found.ok:
        raise ij.Error(failure)


def announce_library(library: "ij.CLibrary") -> None:
    paths = library.header, library.source, library.kernels, library.cmake, library.weights
    print("Wrote", ", ".join(str(path) for path in paths if path), file=sys.stderr)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
