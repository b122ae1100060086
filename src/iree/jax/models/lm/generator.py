"""Generates text and chats with a compiled language model. Needs neither JAX nor the compiler."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import iree.jax as ij
from iree.jax.errors import OptionError, needs_extra
from iree.jax.models.lm import decoding
from iree.jax.models.lm.decoding import Decoding
from iree.jax.models.lm.folder import GPT2, LM, Folder
from iree.jax.models.lm.procedures import Batch, OneText
from iree.jax.models.lm.sampling import Sampling, choose

if TYPE_CHECKING:
    from iree.jax.models.lm.chat_template import ChatTemplate

DEFAULT_NEW_TOKENS = 50
DEFAULT_REPLY_TOKENS = 512

Messages = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Settings:
    """A reply ends at the `chat_end_tokens` as well as at the `end_tokens`.

    `chunk` is how many tokens of each prompt a batch's module reads in one call of `encode`.
    """

    context: int
    vocabulary: int
    end_tokens: list[int]
    weight_dtype: str
    decoding: Decoding
    chat_template: str | dict[str, str] | None = None
    special_tokens: dict[str, str] = field(default_factory=dict)
    chat_end_tokens: list[int] = field(default_factory=list)
    batch_size: int = 1
    chunk: int = 0


@dataclass
class _Text:
    """A text that is being continued, which has `room` for so many more tokens."""

    index: int
    tokens: list[int]
    room: int
    rng: np.random.Generator


class Generator:
    """What `load` returns. It has one KV cache, and so runs one generation at a time.

    A continuation ends at an end token, after `max_new_tokens`, or with a full context. Where a
    call gives no `max_new_tokens` or `sampling`, the checkpoint's own settings apply.
    """

    def __init__(self, folder: Path, stem: str | None = None) -> None:
        """Opens an exported folder. `stem` chooses a model if it holds both kinds."""
        files = Folder(folder, stem or (GPT2 if Folder(folder, GPT2).is_exported() else LM))
        self._settings = settings = files.read_settings(Settings)
        self._tokenizer, module = files.read_tokenizer(), ij.load(files.module)
        self._procedures = (
            OneText(module)
            if files.stem == LM
            else Batch(module, settings.batch_size, settings.chunk, settings.vocabulary)
        )
        self._running = object()

    @property
    def context(self) -> int:
        """How many tokens the model can attend to."""
        return self._settings.context

    @property
    def sampling(self) -> Sampling:
        """How tokens are chosen if a call does not say: as the checkpoint's settings ask."""
        return decoding.sampling(self._settings.decoding, None)

    def tokenize(self, prompt: str) -> list[int]:
        """The tokens of a prompt. Refuses one that the model cannot continue."""
        return self._tokenize(prompt, add_special_tokens=True)

    def generate(
        self,
        prompts: Sequence[str],
        max_new_tokens: int | None = None,
        sampling: Sampling | None = None,
    ) -> list[str]:
        """The continuation of each prompt."""
        rows = self.generate_tokens(prompts, max_new_tokens, sampling)
        pairs = zip(rows, map(self.tokenize, prompts), strict=True)
        return ["".join(self._tokenizer.pieces(row, before)) for row, before in pairs]

    def generate_tokens(
        self,
        prompts: Sequence[str],
        max_new_tokens: int | None = None,
        sampling: Sampling | None = None,
    ) -> list[list[int]]:
        """The tokens of each prompt's continuation. Prompts run in batches of the compiled size."""
        if isinstance(prompts, str):
            raise OptionError("Expected a list of prompts, not one string.")
        rows = [self.tokenize(prompt) for prompt in prompts]
        continuations: list[list[int]] = [[] for _ in rows]
        for index, token in self._tokens(rows, max_new_tokens, sampling):
            continuations[index].append(token)
        return continuations

    def stream(
        self, prompt: str, max_new_tokens: int | None = None, sampling: Sampling | None = None
    ) -> Iterator[str]:
        """The text of each new token as it comes. It is empty while a character is incomplete."""
        row = self.tokenize(prompt)
        return self._pieces(self._tokens([row], max_new_tokens, sampling), row)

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

    def _tokenize(self, prompt: str, add_special_tokens: bool) -> list[int]:
        check_prompt(prompt)
        tokens = self._tokenizer.encode(prompt, add_special_tokens)
        if not 0 < len(tokens) <= self.context:
            raise OptionError(
                f"The prompt has {len(tokens)} tokens, and the model reads 1 to {self.context}."
            )
        if max(tokens) >= self._settings.vocabulary:
            raise OptionError(f"The prompt holds token {max(tokens)}, which the model lacks.")
        return tokens

    def _pieces(
        self, tokens: Iterator[tuple[int, int]], before: Sequence[int] = ()
    ) -> Iterator[str]:
        return self._tokenizer.pieces((token for _, token in tokens), before)

    def _tokens(
        self,
        rows: list[list[int]],
        limit: int | None,
        sampling: Sampling | None,
        usual_limit: int = DEFAULT_NEW_TOKENS,
        further_ends: Sequence[int] = (),
    ) -> Iterator[tuple[int, int]]:
        """Each new token, after the index of its prompt."""
        check_limit(limit)
        own, size = self._settings.decoding, self._settings.batch_size
        sampling, ends = (
            decoding.sampling(own, sampling),
            {*self._settings.end_tokens, *further_ends},
        )
        texts = []
        # A stream of random numbers for each prompt, so that batching does not change the text.
        for index, rng in enumerate(np.random.default_rng(sampling.seed).spawn(len(rows))):
            length = len(rows[index])
            wanted = decoding.new_tokens(own, limit, usual_limit, length)
            # The last token is not read back, and so needs no room in the context.
            if room := min(wanted, self.context + 1 - length):
                texts.append(_Text(index, list(rows[index]), room, rng))
        batches = (texts[first : first + size] for first in range(0, len(texts), size))
        return (found for batch in batches for found in self._run_batch(batch, sampling, ends))

    def _run_batch(
        self, texts: list[_Text], sampling: Sampling, ends: set[int]
    ) -> Iterator[tuple[int, int]]:
        self._running = this_run = object()
        logits = self._procedures.prefill([text.tokens for text in texts])
        unfinished, tokens = dict(enumerate(texts)), np.zeros(self._settings.batch_size, np.int32)
        while self._running is this_run:
            for row, text in list(unfinished.items()):
                self._check(logits[row])
                tokens[row] = token = choose(logits[row], text.tokens, sampling, text.rng)
                if token not in ends:
                    yield text.index, token
                text.tokens.append(token)
                text.room -= 1
                if token in ends or not text.room:
                    del unfinished[row]
            if not unfinished:
                return
            if self._running is this_run:
                logits = self._procedures.decode(tokens)
        raise ij.Error("Another generation has taken this Generator's cache. Load one for each.")

    def _check(self, logits: NDArray[np.float32]) -> None:
        if not np.isfinite(logits.max()):
            raise ij.Error(
                "The model's logits are NaN or infinite: its weights are damaged, or too large for "
                f"weight_dtype={self._settings.weight_dtype!r}. Load it again before you go on."
            )


def check_limit(max_new_tokens: int | None) -> None:
    if max_new_tokens is not None and max_new_tokens < 0:
        raise OptionError(f"max_new_tokens is {max_new_tokens}, expected 0 or more.")


def check_prompt(prompt: str) -> None:
    """What can be checked without a model."""
    if not prompt:
        raise OptionError("The prompt is empty.")
    try:
        prompt.encode()
    except UnicodeEncodeError:
        raise OptionError("The prompt is not valid Unicode text.") from None
