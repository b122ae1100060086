"""The options and the output of the commands that generate text."""

import argparse
import io
import sys
import time
from collections.abc import Iterable
from typing import Any

from iree.jax.models.lm.generation import TextGenerator
from iree.jax.models.lm.sampling import GREEDY, Sampling


def add_options(parser: Any, new_tokens: int) -> None:
    parser.add_argument(
        "--max-new-tokens", type=int, default=new_tokens, metavar="N", help="default: %(default)s"
    )
    sampling = parser.add_argument_group(
        "sampling", "Generation is greedy unless one of the first three is given."
    )
    sampling.add_argument("--temperature", type=float, metavar="T", help="divides the logits")
    sampling.add_argument("--top-k", type=int, metavar="K", help="keep the K likeliest tokens")
    sampling.add_argument(
        "--top-p", type=float, metavar="P", help="keep the likeliest up to mass P"
    )
    sampling.add_argument("--seed", type=int, metavar="N", help="makes the text repeatable")


def sampling_of(arguments: argparse.Namespace) -> Sampling:
    given = {
        name: value
        for name in ("temperature", "top_k", "top_p")
        if (value := getattr(arguments, name)) is not None
    }
    return Sampling(**given, seed=arguments.seed) if given else GREEDY


def print_continuation(
    generator: TextGenerator, arguments: argparse.Namespace, sampling: Sampling
) -> None:
    prompt = arguments.prompt
    pieces = generator.stream(prompt, arguments.max_new_tokens, sampling)
    print_stream(pieces, generator.context, len(generator.tokenize(prompt)), prompt)


def print_stream(pieces: Iterable[str], context: int, used: int, lead: str = "") -> str:
    """Prints each token's text as it comes, and then the speed. The prompt has `used` tokens."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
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
