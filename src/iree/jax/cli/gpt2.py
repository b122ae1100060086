"""`iree-jax gpt2 ...`"""

import argparse
import io
import sys
import time
from typing import Any

from iree.jax.models import gpt2
from iree.jax.models.gpt2.generator import DEFAULT_NEW_TOKENS, check_prompt
from iree.jax.models.gpt2.sampling import GREEDY


def add_commands(commands: Any) -> None:
    model = argparse.ArgumentParser(add_help=False)
    model.add_argument(
        "--model",
        default=gpt2.DEFAULT_MODEL,
        metavar="NAME_OR_DIR",
        help="a Hugging Face name, a checkpoint's folder or an exported one (default: %(default)s)",
    )
    model.add_argument(
        "--weight-dtype", choices=("float32", "float16"), help="float16 halves the matrices"
    )
    group = commands.add_parser("gpt2", help="run and export GPT-2 models")
    actions = group.add_subparsers(required=True, metavar="COMMAND")

    generate = actions.add_parser("generate", parents=[model], help="continue a text")
    generate.set_defaults(run=_generate)
    generate.add_argument("prompt", metavar="PROMPT")
    generate.add_argument(
        "--max-new-tokens",
        type=int,
        default=DEFAULT_NEW_TOKENS,
        metavar="N",
        help="default: %(default)s",
    )
    sampling = generate.add_argument_group(
        "sampling", "Generation is greedy unless one of the first three is given."
    )
    sampling.add_argument("--temperature", type=float, metavar="T", help="divides the logits")
    sampling.add_argument("--top-k", type=int, metavar="K", help="keep the K likeliest tokens")
    sampling.add_argument(
        "--top-p", type=float, metavar="P", help="keep the likeliest up to mass P"
    )
    sampling.add_argument("--seed", type=int, metavar="N", help="makes the text repeatable")

    export = actions.add_parser(
        "export", parents=[model], help="write a folder that runs without JAX"
    )
    export.set_defaults(run=_export)
    export.add_argument("-o", "--output", required=True, metavar="DIR")
    export.add_argument("--batch-size", type=int, default=1, metavar="N", help="default: 1")
    export.add_argument(
        "--target", default="host", help="the machine to compile for (default: host)"
    )


def _generate(arguments: argparse.Namespace) -> None:
    check_prompt(arguments.prompt)
    given = {
        name: value
        for name in ("temperature", "top_k", "top_p")
        if (value := getattr(arguments, name)) is not None
    }
    sampling = gpt2.Sampling(**given, seed=arguments.seed) if given else GREEDY
    generator = gpt2.load(arguments.model, weight_dtype=arguments.weight_dtype)
    pieces = generator.stream(arguments.prompt, arguments.max_new_tokens, sampling)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    print(arguments.prompt, end="", flush=True)
    times = [time.perf_counter()]
    for piece in pieces:
        times.append(time.perf_counter())
        print(piece, end="", flush=True)
    print(flush=True)

    report = _speed(times)
    if len(generator.tokenize(arguments.prompt)) + len(times) - 1 > generator.context:
        report += f"; the context of {generator.context} tokens is full"
    print(report, file=sys.stderr)


def _speed(times: list[float]) -> str:
    """`times` holds the start, then the moment of each token."""
    count = len(times) - 1
    if count < 2:
        rate = count / (times[1] - times[0]) if count else 0
        return f"{count} token{'s' * (count != 1)}, {rate:.1f} tokens/s"
    rate = (count - 1) / (times[-1] - times[1])
    return f"{count} tokens, {rate:.1f} tokens/s after {times[1] - times[0]:.2f} s for the first"


def _export(arguments: argparse.Namespace) -> None:
    gpt2.export(
        arguments.output,
        arguments.model,
        batch_size=arguments.batch_size,
        weight_dtype=arguments.weight_dtype or "float32",
        target=arguments.target,
    )
    print(
        f"Wrote {arguments.output}. Run it with: iree-jax gpt2 generate PROMPT --model DIR",
        file=sys.stderr,
    )
