"""Turns a conversation into a prompt, with the model's own template in Jinja's sandbox."""

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import jinja2.ext
import jinja2.parser
import jinja2.sandbox

import iree.jax as ij
from iree.jax.errors import OptionError, first_line


class ChatTemplate:
    """It offers a template what transformers does. `special_tokens` has names such as eos_token."""

    def __init__(self, text: str, special_tokens: Mapping[str, str]) -> None:
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _Generation]
        )
        environment.filters["tojson"] = _to_json
        helpers = {"raise_exception": _refuse, "strftime_now": _now}
        try:
            self._template = environment.from_string(text, {**special_tokens, **helpers})
        except jinja2.TemplateError as error:
            raise ij.ArtifactError(f"The chat template cannot be read: {error}") from None

    def prompt(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """It ends where the assistant's reply begins."""
        is_list = isinstance(messages, Sequence) and messages
        if not is_list or not all(map(_is_message, messages)):
            raise OptionError(
                'Expected a list of messages such as {"role": "user", "content": "Hi"}.'
            )
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=True, tools=None, documents=None
            )
        except Exception as error:  # A template is a program.
            raise OptionError(
                f"The chat template refuses these messages: {first_line(error)}"
            ) from None


class _Generation(jinja2.ext.Extension):
    """The tag marks the assistant's text for training, and changes no prompt."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _is_message(message: Any) -> bool:
    return isinstance(message, Mapping) and "role" in message and "content" in message


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _now(form: str) -> str:
    return datetime.datetime.now().strftime(form)
