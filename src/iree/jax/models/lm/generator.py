"""Generates text and chats with a compiled language model. Needs neither JAX nor the compiler."""

import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from iree.jax.errors import needs_extra
from iree.jax.models.lm.decoding import Decoding
from iree.jax.models.lm.folder import Folder
from iree.jax.models.lm.generation import Logits, TextGenerator
from iree.jax.models.lm.sampling import Sampling

if TYPE_CHECKING:
    from iree.jax.models.lm.chat_template import ChatTemplate

STEM = "lm"
DEFAULT_REPLY_TOKENS = 512

# A longer prompt is read in pieces, which bounds the memory on the way.
_LONGEST_PIECE = 256

Messages = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Settings:
    """A reply ends at the `chat_end_tokens` as well as at the `end_tokens`."""

    context: int
    vocabulary: int
    end_tokens: list[int]
    weight_dtype: str
    chat_template: str | dict[str, str] | None
    special_tokens: dict[str, str]
    decoding: Decoding
    chat_end_tokens: list[int] = field(default_factory=list)


class Generator(TextGenerator):
    """What `load` returns. It has one KV cache, and so runs one generation at a time.

    A prompt that begins as the last text did is read only from where the two differ.
    """

    def __init__(self, folder: Path) -> None:
        files = Folder(folder, STEM)
        self._settings = files.read_settings(Settings)
        super().__init__(files, self._settings, batch_size=1)
        self._cached: list[int] = []

    def chat(
        self,
        messages: Messages,
        max_new_tokens: int | None = None,
        sampling: Sampling | None = None,
        **variables: Any,
    ) -> str:
        """The assistant's reply to messages such as `{"role": "user", "content": "Hi"}`.

        Further keywords, such as `tools` and `enable_thinking`, go to the chat template.
        """
        return "".join(self.stream_chat(messages, max_new_tokens, sampling, **variables))

    def stream_chat(
        self,
        messages: Messages,
        max_new_tokens: int | None = None,
        sampling: Sampling | None = None,
        **variables: Any,
    ) -> Iterator[str]:
        """The text of each token of the reply as it comes."""
        rows, ends = [self.tokenize_chat(messages, **variables)], self._settings.chat_end_tokens
        tokens = self._tokens(rows, max_new_tokens, sampling, DEFAULT_REPLY_TOKENS, ends)
        return self._pieces(tokens)

    def tokenize_chat(self, messages: Messages, **variables: Any) -> list[int]:
        """The tokens of a conversation, up to where the reply begins."""
        return self._tokenize(
            self._template.prompt(messages, **variables), add_special_tokens=False
        )

    @functools.cached_property
    def _template(self) -> "ChatTemplate":
        with needs_extra("tokenizer", "Chatting"):
            from iree.jax.models.lm.chat_template import ChatTemplate
        return ChatTemplate(self._settings.chat_template or {}, self._settings.special_tokens)

    def _prefill(self, rows: list[list[int]]) -> Logits:
        (tokens,) = rows
        # The last token is always read, for its logits.
        alike = itertools.takewhile(bool, map(operator.eq, self._cached, tokens[:-1]))
        del self._cached[sum(alike) :]
        for start in range(len(self._cached), len(tokens), _LONGEST_PIECE):
            piece = tokens[start : start + _LONGEST_PIECE]
            logits: Logits = self._module.prefill(np.array(piece, np.int32), start)
            self._cached += piece
        return logits[None]

    def _decode(self, tokens: NDArray[np.int32]) -> Logits:
        logits: Logits = self._module.decode(tokens[0], len(self._cached))
        self._cached.append(int(tokens[0]))
        return logits[None]
