"""The options and the output of the commands that generate text."""

import argparse
import dataclasses
import io
import sys
import time
from collections.abc import Iterable
from typing import Any

from iree.jax.models.lm.generator import Generator, check_limit
from iree.jax.models.lm.sampling import Sampling

# Each of these asks for sampling.
_SHAPING = "temperature", "top_k", "top_p", "min_p"


def add_options(parser: Any, new_tokens: int) -> None:
    parser.add_argument(
        "--max-new-tokens", type=int, metavar="N", help=f"default: the model's, or {new_tokens}"
    )
    sampling = parser.add_argument_group(
        "sampling", "The defaults are the model's. Any of the first four makes a greedy one sample."
    )
    for name, kind, letter, meaning in (
        ("temperature", float, "T", "divides the logits, and 0 is greedy"),
        ("top-k", int, "K", "keep the K likeliest tokens, or with 0 all"),
        ("top-p", float, "P", "keep the likeliest up to mass P"),
        ("min-p", float, "P", "keep those at least P times as likely as the first"),
        ("repetition-penalty", float, "R", "above 1, makes repeated tokens less likely"),
        ("seed", int, "N", "makes the text repeatable"),
    ):
        sampling.add_argument(f"--{name}", type=kind, metavar=letter, help=meaning)


def check_options(arguments: argparse.Namespace) -> None:
    """Refuses wrong values before a model is loaded."""
    check_limit(arguments.max_new_tokens)
    Sampling(**_given(arguments))


def sampling_of(arguments: argparse.Namespace, generator: Generator) -> Sampling:
    given = _given(arguments)
    return dataclasses.replace(
        Sampling() if given.keys() & _SHAPING else generator.sampling, **given
    )


def _given(arguments: argparse.Namespace) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(Sampling))
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def print_continuation(generator: Generator, arguments: argparse.Namespace) -> None:
    prompt = arguments.prompt
    pieces = generator.stream(prompt, arguments.max_new_tokens, sampling_of(arguments, generator))
    print_stream(pieces, generator.context, len(generator.tokenize(prompt)), prompt)


def print_stream(pieces: Iterable[str], context: int, used: int, lead: str = "") -> str:
    """Prints each token's text as it comes, and then the speed. The prompt has `used` tokens."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print(lead, end="", flush=True)
    text, times = "", [time.perf_counter()]
    for piece in pieces:
        times.append(time.perf_counter())
        print(piece, end="", flush=True)
        text += piece
    print(flush=True)
    is_full = used + len(times) - 1 > context
    print(_speed(times) + f"; the context of {context} tokens is full" * is_full, file=sys.stderr)
    return text


def _speed(times: list[float]) -> str:
    """`times` holds the start, then the moment of each token."""
    count = len(times) - 1
    if count < 2:
        rate = count / (times[1] - times[0]) if count else 0
        return f"{count} token{'s' * (count != 1)}, {rate:.1f} tokens/s"
    rate = (count - 1) / (times[-1] - times[1])
    return f"{count} tokens, {rate:.1f} tokens/s after {times[1] - times[0]:.2f} s for the first"
