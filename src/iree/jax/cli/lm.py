"""`iree-jax generate` and `iree-jax chat`"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from iree.jax.cli import common, generating
from iree.jax.errors import OptionError
from iree.jax.format import files
from iree.jax.models import lm
from iree.jax.models.lm.generator import DEFAULT_NEW_TOKENS, DEFAULT_REPLY_TOKENS, check_prompt
from iree.jax.models.lm.recipe import WEIGHT_DTYPES

_EXAMPLE = "HuggingFaceTB/SmolLM2-135M-Instruct"


def add_commands(commands: Any) -> None:
    example = f'iree-jax generate {_EXAMPLE} "Once upon a time"'
    summary = "continue a text with a language model"
    generate = common.add_command(commands, "generate", summary, _generate, example)
    _add_model(generate)
    generate.add_argument("prompt", metavar="PROMPT")
    generating.add_options(generate, DEFAULT_NEW_TOKENS)

    example = f"iree-jax chat {_EXAMPLE} --weight-dtype int8"
    summary = "talk to a language model, one message a line"
    chat = common.add_command(commands, "chat", summary, _chat, example)
    _add_model(chat)
    chat.add_argument("--system", metavar="TEXT", help="the system message")
    chat.add_argument("--tools", metavar="FILE", help="a JSON list of the tools' schemas")
    chat.add_argument(
        "--variable",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="for the chat template, as JSON or text, such as enable_thinking=false",
    )
    generating.add_options(chat, DEFAULT_REPLY_TOKENS)


def _add_model(parser: Any) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a Hugging Face name, a checkpoint's folder or an exported one",
    )
    parser.add_argument(
        "--weight-dtype",
        choices=WEIGHT_DTYPES,
        help="fewer bits are smaller and faster (default: float32, the checkpoint's precision)",
    )
    parser.add_argument(
        "--context", type=int, metavar="N", help="the most tokens in a text (default: up to 2048)"
    )
    parser.add_argument(
        "--revision", metavar="NAME", help="a hub model's branch, tag or commit (default: main)"
    )
    parser.add_argument(
        "--target", default="host", help="what a checkpoint is compiled for, such as vulkan"
    )


def _load(arguments: argparse.Namespace) -> lm.Generator:
    generating.check_options(arguments)
    return lm.load(
        arguments.model,
        arguments.weight_dtype,
        context=arguments.context,
        revision=arguments.revision,
        target=arguments.target,
        on_progress=lambda step: print(f"{step}.", file=sys.stderr),
    )


def _generate(arguments: argparse.Namespace) -> None:
    check_prompt(arguments.prompt)
    generating.print_continuation(_load(arguments), arguments)


def _chat(arguments: argparse.Namespace) -> None:
    variables = _variables(arguments)
    generator = _load(arguments)
    sampling = generating.sampling_of(arguments, generator)
    messages = [{"role": "system", "content": arguments.system}] if arguments.system else []
    # A model that cannot chat says so before anyone has typed.
    generator.tokenize_chat([*messages, {"role": "user", "content": ""}], **variables)
    for line in _lines():
        asked = [*messages, {"role": "user", "content": line}]
        try:
            used = len(generator.tokenize_chat(asked, **variables))
            pieces = generator.stream_chat(asked, arguments.max_new_tokens, sampling, **variables)
        except OptionError as error:
            if not sys.stdin.isatty():
                raise
            print(f"{error} The message was dropped.", file=sys.stderr)
            continue
        reply = generating.print_stream(pieces, generator.context, used)
        messages = [*asked, {"role": "assistant", "content": reply}]


def _variables(arguments: argparse.Namespace) -> dict[str, Any]:
    """What the options give the chat template."""
    variables = {}
    for given in arguments.variable:
        name, equals, text = given.partition("=")
        if not (equals and name.isidentifier()):
            raise OptionError(f"--variable is {given!r}, expected NAME=VALUE.")
        if name in ("self", "messages", "max_new_tokens", "sampling"):
            raise OptionError(f"--variable cannot set {name}, which is not the template's.")
        try:
            # As text, Python's False would count as true.
            variables[name] = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            variables[name] = text
    if arguments.tools:
        with files.reading(Path(arguments.tools), pipe=True) as file:
            try:
                variables["tools"] = json.load(file)
            except ValueError as error:
                raise OptionError(f"{arguments.tools} is not JSON: {error}.") from None
    return variables


def _lines() -> Iterator[str]:
    """Until the input ends. Blank ones are passed over."""
    while True:
        print("> " * sys.stdin.isatty(), end="", file=sys.stderr, flush=True)
        try:
            line = sys.stdin.readline()
        except UnicodeDecodeError as error:
            raise OptionError(f"The input is not text in {error.encoding}.") from None
        if not line:
            return
        if message := line.strip("\ufeff \t\r\n"):
            yield message
