"""`iree-jax gpt2 ...`"""

import argparse
import shlex
import sys
import time
from typing import Any

from iree.jax.cli import common, generating
from iree.jax.models import gpt2
from iree.jax.models.gpt2 import training
from iree.jax.models.lm.generator import DEFAULT_NEW_TOKENS, check_prompt
from iree.jax.models.lm.recipe import WEIGHT_DTYPES


def add_commands(commands: Any) -> None:
    model = argparse.ArgumentParser(add_help=False)
    model.add_argument(
        "--model",
        default=gpt2.DEFAULT_MODEL,
        metavar="NAME_OR_DIR",
        help="a Hugging Face name, a checkpoint's folder or an exported one (default: %(default)s)",
    )
    model.add_argument(
        "--weight-dtype",
        choices=WEIGHT_DTYPES,
        help="fewer bits are smaller and faster (default: float32)",
    )
    group = commands.add_parser("gpt2", help="run, export and fine-tune GPT-2 models")
    actions = group.add_subparsers(required=True, metavar="COMMAND")

    generate = actions.add_parser("generate", parents=[model], help="continue a text")
    generate.set_defaults(run=_generate)
    generate.add_argument("prompt", metavar="PROMPT")
    generating.add_options(generate, DEFAULT_NEW_TOKENS)

    export = actions.add_parser(
        "export", parents=[model], help="write a folder that runs without JAX"
    )
    export.set_defaults(run=_export)
    export.add_argument("-o", "--output", required=True, metavar="DIR")
    export.add_argument("--batch-size", type=int, default=1, metavar="N", help="default: 1")
    common.add_format_option(export)
    common.add_target_options(export)

    finetune = actions.add_parser(
        "finetune", parents=[model], help="train on a text file, inside a module"
    )
    finetune.set_defaults(run=_finetune)
    finetune.add_argument("file", metavar="FILE", help="text in UTF-8 or UTF-16")
    finetune.add_argument("-o", "--output", required=True, metavar="DIR", help="for the new model")
    finetune.add_argument("--encoding", help="for a file in another one, such as cp1252")
    for name, default, meaning in (
        ("steps", training.DEFAULT_STEPS, "updates of the weights"),
        ("batch-size", 1, "pieces of text in a step"),
        ("length", training.DEFAULT_LENGTH, "tokens in a piece"),
        ("learning-rate", training.DEFAULT_LEARNING_RATE, "Adafactor's"),
        ("seed", 0, "for the order of the pieces"),
    ):
        finetune.add_argument(
            f"--{name}",
            type=type(default),
            default=default,
            metavar="N",
            help=f"{meaning} (default: %(default)s)",
        )


def _generate(arguments: argparse.Namespace) -> None:
    check_prompt(arguments.prompt)
    generating.check_options(arguments)
    generator = gpt2.load(arguments.model, weight_dtype=arguments.weight_dtype)
    generating.print_continuation(generator, arguments)


def _export(arguments: argparse.Namespace) -> None:
    options: dict[str, Any] = {
        "batch_size": arguments.batch_size,
        "weight_dtype": arguments.weight_dtype or "float32",
        "target": common.target_of(arguments),
    }
    if arguments.format == "c":
        common.announce_library(gpt2.export_c(arguments.output, arguments.model, **options))
    else:
        gpt2.export(arguments.output, arguments.model, **options)
        _announce(arguments.output)


def _finetune(arguments: argparse.Namespace) -> None:
    text, start = gpt2.read_text(arguments.file, arguments.encoding), time.perf_counter()

    def show(step: int, loss: float) -> None:
        progress = f"step {step}/{arguments.steps}  loss {loss:.4f}"
        print(f"{progress}  {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)

    names = ("steps", "batch_size", "length", "learning_rate", "seed")
    gpt2.finetune(
        text,
        arguments.output,
        arguments.model,
        weight_dtype=arguments.weight_dtype or "float32",
        on_step=show,
        **{name: getattr(arguments, name) for name in names},
    )
    _announce(arguments.output)


def _announce(folder: str) -> None:
    command = f"iree-jax gpt2 generate PROMPT --model {shlex.quote(folder)}"
    print(f"Wrote {folder}. Run it with: {command}", file=sys.stderr)
