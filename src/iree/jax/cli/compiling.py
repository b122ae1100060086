"""`iree-jax export`, `verify` and `explain`, which import the user's code."""

import argparse
import contextlib
import importlib
import importlib.util
import operator
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import iree.jax as ij
from iree.jax.cli import arrays, common
from iree.jax.errors import OptionError, first_line, needs_extra

_TYPE = re.compile(r"(?P<dtype>[a-z]\w*)\[(?P<shape>.*)]")
_SHORT_DTYPES = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint", "c": "complex"}


def add_commands(commands: Any) -> None:
    export = common.add_command(
        commands,
        "export",
        "compile a function or a Program",
        _export,
        "iree-jax export model:predict 'float32[b,784]' -o predict.vmfb\n"
        "iree-jax export train.py:Trainer --target aarch64-linux --cpu cortex-a76\n"
        "iree-jax export model:predict 'float32[1,784]' --format c -o out/predict",
    )
    export.add_argument(
        "-o", "--output", metavar="FILE", help="default: NAME.vmfb, or for C, NAME in lower case"
    )
    common.add_format_option(export)
    verify = common.add_command(
        commands,
        "verify",
        "compare a function or a Program on IREE with JAX",
        _verify,
        "iree-jax verify model:predict images.npy\n"
        "iree-jax verify model:predict 'float32[b,784]'   # on random data\n"
        "iree-jax verify train.py:Trainer --procedure step x.npy y.npy",
    )
    verify.add_argument(
        "-p", "--procedure", help="the one of a Program to call (default: each, on random data)"
    )
    verify.add_argument("--rtol", type=float, help="default: by dtype")
    verify.add_argument("--atol", type=float, help="default: by dtype and size")
    common.add_json_option(verify)
    explain = common.add_command(
        commands,
        "explain",
        "list the kernels of a function or a Program, and what keeps them slow",
        _explain,
        "iree-jax explain model:predict 'float32[1,784]'",
    )
    for parser in (export, verify, explain):
        parser.add_argument("what", metavar="MODULE:NAME", help="MODULE may be a file's path")
        parser.add_argument(
            "values",
            nargs="*",
            metavar="EXAMPLE",
            help="for each argument of a function: a type such as 'int32[b,8]', a .npy, a .npz "
            "(a dict) or a number, alone or as KEYWORD=EXAMPLE",
        )
        parser.add_argument(
            "--constraint", action="append", default=[], help="on symbolic sizes, such as 'b <= 64'"
        )
        parser.add_argument(
            "--sizes",
            action="append",
            type=_sizes,
            metavar="NAME=N,...",
            help="compile a variant for these values of symbolic sizes; may be repeated",
        )
        parser.add_argument("--weights", choices=("auto", "embedded", "external"), default="auto")
        parser.add_argument("--weight-dtype", help="for the weights of matmuls")
        parser.add_argument("--activation-dtype", help="int8 sums matmuls in integers")
        parser.add_argument(
            "--self-test", action="store_true", help="store calls and JAX's answers in the export"
        )
        common.add_target_options(parser)


def _export(arguments: argparse.Namespace) -> None:
    is_c, name = arguments.format == "c", arguments.what.rpartition(":")[2]
    export, options = ij.export_c if is_c else ij.export, _options(arguments)
    if is_c:
        options["path"] = arguments.output or name.lower()
    args, kwargs = _examples(arguments)
    with _users_code(arguments.what):
        exported = export(_import(arguments.what), *args, **kwargs, **options)
    if isinstance(exported, ij.CLibrary):
        common.announce_library(exported)
        return
    path = Path(arguments.output or f"{name}.vmfb")
    exported.save(path)
    written = filter(None, (str(path), ij.inspect(path).weights_file))
    print("Wrote", " and ".join(written), file=sys.stderr)


def _verify(arguments: argparse.Namespace) -> None:
    verify, options = (
        ij.verify,
        _options(arguments) | {"rtol": arguments.rtol, "atol": arguments.atol},
    )
    args, kwargs = _examples(arguments)
    if arguments.procedure:
        args = [(arguments.procedure, *args)]
    with _users_code(arguments.what):
        report = verify(_import(arguments.what), *args, **kwargs, **options)
    common.conclude(arguments, report, f"{arguments.what} differs from JAX.")


def _explain(arguments: argparse.Namespace) -> None:
    explain, options = ij.explain, _options(arguments)
    args, kwargs = _examples(arguments)
    with _users_code(arguments.what):
        text = explain(_import(arguments.what), *args, **kwargs, **options)
    print(text)


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "target": common.target_of(arguments),
        "weights": arguments.weights,
        "weight_dtype": arguments.weight_dtype,
        **({"activation_dtype": dtype} if (dtype := arguments.activation_dtype) else {}),
        **({"sizes": arguments.sizes} if arguments.sizes else {}),
        **({"self_test": True} if arguments.self_test else {}),
    }


def _sizes(text: str) -> dict[str, int]:
    found = [re.fullmatch(r"\s*(\w+)\s*=\s*([0-9]+)\s*", part) for part in text.split(",")]
    if not all(found):
        raise argparse.ArgumentTypeError(f"expected sizes such as h=8,w=6, not {text!r}")
    return {part[1]: int(part[2]) for part in found if part}


def _examples(arguments: argparse.Namespace) -> tuple[list[Any], dict[str, Any]]:
    with needs_extra("export", "Compiling"):
        import jax
        import jax.numpy as jnp

    args, kwargs = [], {}
    try:
        scope = jax.export.SymbolicScope(arguments.constraint)
        for name, word in map(arrays.split_name, arguments.values):
            if (found := _TYPE.fullmatch(word)) is None:
                example = arrays.read(word)
            else:
                short = re.fullmatch(r"(f|bf|i|u|c)(\d\d+|8)", found["dtype"])
                dtype = jnp.dtype(_SHORT_DTYPES[short[1]] + short[2] if short else found["dtype"])
                shape = jax.export.symbolic_shape(found["shape"], scope=scope)
                example = jax.ShapeDtypeStruct(shape, dtype)
            if name:
                kwargs[name] = example
            else:
                args.append(example)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise OptionError(f"An example or a constraint is wrong: {first_line(error)}") from None
    return args, kwargs


def _import(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise OptionError(f"Expected MODULE:NAME or FILE.py:NAME, not {reference!r}.")
    is_file = source.endswith(".py")
    # As for `python FILE` and `python -m MODULE`.
    sys.path.insert(0, str(Path(source).resolve().parent if is_file else Path.cwd()))
    if is_file:
        stem = Path(source).stem
        spec = importlib.util.spec_from_file_location("_" * (stem in sys.modules) + stem, source)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = importlib.import_module(source)
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        raise OptionError(f"{source} has no {name}.") from None


@contextlib.contextmanager
def _users_code(reference: str) -> Iterator[None]:
    """Keeps its prints out of the report, and turns its exceptions into one line with a place."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except ij.Error:
        raise
    except Exception as error:
        libraries = (
            str(Path(ij.__file__).parent),
            "<",
            *map(sysconfig.get_path, ("purelib", "stdlib")),
        )
        frames = traceback.extract_tb(error.__traceback__)
        users = [f"{f.filename}:{f.lineno}" for f in frames if not f.filename.startswith(libraries)]
        place = users[-1] if users else reference
        raise ij.Error(f"{place}: {type(error).__name__}: {first_line(error)}") from None
