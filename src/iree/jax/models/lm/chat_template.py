"""Turns a conversation into a prompt, with the model's own template in Jinja's sandbox."""

import dataclasses
import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import jinja2.ext
import jinja2.parser
import jinja2.sandbox

import iree.jax as ij
from iree.jax.errors import OptionError, first_line
from iree.jax.models.lm import tool_schemas
from iree.jax.models.lm.sampling import Sampling

_Message = Mapping[str, Any]

# transformers takes these for itself, so a template never sees them.
_FOR_THE_TOKENIZER = (
    *("max_length", "padding", "truncation", "tokenize", "tokenizer_kwargs"),
    *("return_assistant_tokens_mask", "return_dict", "return_tensors", "sanitize_control_tokens"),
)
_REASONING = "reasoning_content", "thinking", "reasoning"
# It marks the end of an unfinished message. The space shows whether the template trims the text.
_CUT = "IREE_JAX_CONTINUES_HERE "


class ChatTemplate:
    """It offers a template what transformers does. `special_tokens` has names such as eos_token."""

    def __init__(self, texts: str | Mapping[str, str], special_tokens: Mapping[str, str]) -> None:
        self._texts = {"default": texts} if isinstance(texts, str) else texts
        self._special_tokens = special_tokens

    def prompt(
        self,
        messages: Sequence[_Message],
        /,
        *,
        tools: Sequence[Any] | None = None,
        documents: Sequence[Mapping[str, Any]] | None = None,
        chat_template: str | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool = False,
        **variables: Any,
    ) -> str:
        """The text up to where the reply begins. The keywords are `apply_chat_template`'s."""
        messages, text = _checked(messages), self._chosen(chat_template, tools is not None)
        _check_variables(text, variables)
        if not isinstance(tools, list | tuple | None):
            raise OptionError(f"tools is {tools!r}, expected a list.")
        if not (documents is None or _are_mappings(documents)):
            raise OptionError('Expected documents such as [{"title": "Moon", "text": "It is"}].')
        if continue_final_message:
            content = messages[-1].get("content")
            if (
                add_generation_prompt
                or continue_final_message is not True
                or type(content) is not str
            ):
                raise OptionError(
                    "continue_final_message must be True, without add_generation_prompt, and the "
                    "last message's content must be a string."
                )
            messages[-1]["content"] = content + _CUT
        if add_generation_prompt is None:
            add_generation_prompt = not continue_final_message
        template = _compiled(text)
        schemas = None if tools is None else [*map(tool_schemas.of, tools)]
        try:
            prompt = template.render(
                {**self._special_tokens, **variables},
                messages=messages,
                tools=schemas,
                documents=documents,
                add_generation_prompt=add_generation_prompt,
            )
        except Exception as error:  # A template is a program.
            raise OptionError(
                f"The chat template refuses these messages: {first_line(error)}"
            ) from None
        return _before_cut(prompt) if continue_final_message else prompt

    def _chosen(self, asked: str | None, has_tools: bool) -> str:
        """The text of a template. `asked` is the name of one of the model's, or itself a text."""
        if asked is None:
            asked = "tool_use" if has_tools and "tool_use" in self._texts else "default"
        if isinstance(asked, str) and (asked in self._texts or "{" in asked):
            return self._texts.get(asked, asked)
        if not self._texts:
            raise OptionError("The model has no chat template, so it can only continue a text.")
        raise OptionError(
            f"The model has no chat template {asked!r}. Set chat_template to one of: "
            f"{', '.join(self._texts)}."
        )


@functools.lru_cache
def _compiled(text: str) -> jinja2.Template:
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _Generation]
    )
    environment.filters["tojson"] = _to_json
    try:
        return environment.from_string(text, {"raise_exception": _refuse, "strftime_now": _now})
    except jinja2.TemplateError as error:
        raise ij.ArtifactError(f"The chat template cannot be read: {error}") from None


class _Generation(jinja2.ext.Extension):
    """The tag marks the assistant's text for training, and changes no prompt."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _are_mappings(given: Any) -> bool:
    return isinstance(given, Sequence) and all(isinstance(each, Mapping) for each in given)


def _checked(messages: Sequence[_Message]) -> list[dict[str, Any]]:
    """Copies of the messages, with any reasoning under the names that templates look for."""
    is_list = _are_mappings(messages) and messages
    if not is_list or not all(
        "role" in x and x.keys() & {"content", "tool_calls"} for x in messages
    ):
        raise OptionError('Expected a list of messages such as {"role": "user", "content": "Hi"}.')
    copies = [dict(message) for message in messages]
    for message in copies:
        for part in message["content"] if _are_mappings(message.get("content")) else ():
            if part.get("type", "text") != "text":
                raise OptionError(f"A message holds {part['type']!r}, and only text is read.")
        if thoughts := [message[key] for key in _REASONING if message.get(key) is not None]:
            message["reasoning_content"] = thoughts[0]
            message.setdefault("thinking", thoughts[0])
    return copies


def _check_variables(text: str, variables: Mapping[str, Any]) -> None:
    """Refuses keywords that were meant for something else, and would be ignored in silence."""
    for name in variables:
        if name in _FOR_THE_TOKENIZER:
            raise OptionError(f"{name} is an option of transformers that is not implemented.")
        if name in (field.name for field in dataclasses.fields(Sampling)) and name not in text:
            raise OptionError(f"The chat template has no {name}. Pass Sampling({name}=...).")


def _before_cut(prompt: str) -> str:
    before, mark, after = prompt.rpartition(_CUT.strip())
    if not mark:
        raise OptionError("The chat template drops the last message, so it cannot be continued.")
    return before if after.startswith(" ") else before.rstrip()


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any
) -> str:
    """Jinja's own would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _now(form: str) -> str:
    return datetime.datetime.now().strftime(form)
