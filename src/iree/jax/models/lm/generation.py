"""From prompts to continuations, whichever module gives the logits. It needs no JAX."""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

import iree.jax as ij
from iree.jax.errors import OptionError
from iree.jax.models.lm import decoding
from iree.jax.models.lm.decoding import Decoding
from iree.jax.models.lm.folder import Folder
from iree.jax.models.lm.sampling import Sampling, choose

DEFAULT_NEW_TOKENS = 50

# One row for each text of a batch.
Logits = NDArray[np.float32]


class SharedSettings(Protocol):
    @property
    def context(self) -> int: ...
    @property
    def vocabulary(self) -> int: ...
    @property
    def end_tokens(self) -> list[int]: ...
    @property
    def weight_dtype(self) -> str: ...
    @property
    def decoding(self) -> Decoding: ...


@dataclass
class _Text:
    """A text that is being continued, which has `room` for so many more tokens."""

    index: int
    tokens: list[int]
    room: int
    rng: np.random.Generator


class TextGenerator(abc.ABC):
    """It has one KV cache, and so runs one generation at a time.

    A continuation ends at an end token, after `max_new_tokens`, or with a full context. Where a
    call gives no `max_new_tokens` or `sampling`, the checkpoint's own settings apply.
    """

    def __init__(self, folder: Folder, settings: SharedSettings, batch_size: int) -> None:
        self._shared, self._batch_size = settings, batch_size
        self._tokenizer = folder.read_tokenizer()
        self._module = ij.load(folder.module)
        self._running = object()

    @abc.abstractmethod
    def _prefill(self, rows: list[list[int]]) -> Logits: ...

    @abc.abstractmethod
    def _decode(self, tokens: NDArray[np.int32]) -> Logits: ...

    @property
    def context(self) -> int:
        """How many tokens the model can attend to."""
        return self._shared.context

    @property
    def sampling(self) -> Sampling:
        """How tokens are chosen if a call does not say: as the checkpoint's settings ask."""
        return decoding.sampling(self._shared.decoding, None)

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

    def _tokenize(self, prompt: str, add_special_tokens: bool) -> list[int]:
        check_prompt(prompt)
        tokens = self._tokenizer.encode(prompt, add_special_tokens)
        if not 0 < len(tokens) <= self.context:
            raise OptionError(
                f"The prompt has {len(tokens)} tokens, and the model reads 1 to {self.context}."
            )
        if max(tokens) >= self._shared.vocabulary:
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
        own, size = self._shared.decoding, self._batch_size
        sampling, ends = decoding.sampling(own, sampling), {*self._shared.end_tokens, *further_ends}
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
        logits = self._prefill([text.tokens for text in texts])
        unfinished, tokens = dict(enumerate(texts)), np.zeros(self._batch_size, np.int32)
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
                logits = self._decode(tokens)
        raise ij.Error("Another generation has taken this Generator's cache. Load one for each.")

    def _check(self, logits: NDArray[np.float32]) -> None:
        if not np.isfinite(logits.max()):
            raise ij.Error(
                "The model's logits are NaN or infinite: its weights are damaged, or too large for "
                f"weight_dtype={self._shared.weight_dtype!r}. Load it again before you go on."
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
