"""From prompts to continuations, whichever module gives the logits. It needs no JAX."""

import abc
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

import iree.jax as ij
from iree.jax.errors import OptionError
from iree.jax.models.lm.folder import Folder
from iree.jax.models.lm.sampling import GREEDY, Sampling, choose

DEFAULT_NEW_TOKENS = 50

# One row for each text of a batch.
Logits = NDArray[np.float32]


class Limits(Protocol):
    @property
    def context(self) -> int: ...
    @property
    def vocabulary(self) -> int: ...
    @property
    def end_tokens(self) -> list[int]: ...


class TextGenerator(abc.ABC):
    """It has one KV cache, and so runs one generation at a time.

    A continuation ends at an end token, after `max_new_tokens`, or with a full context.
    """

    def __init__(self, folder: Folder, limits: Limits, batch_size: int) -> None:
        self._limits, self._batch_size = limits, batch_size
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
        return self._limits.context

    def tokenize(self, prompt: str) -> list[int]:
        """The tokens of a prompt. Refuses one that the model cannot continue."""
        return self._tokenize(prompt, add_special_tokens=True)

    def generate(
        self,
        prompts: Sequence[str],
        max_new_tokens: int = DEFAULT_NEW_TOKENS,
        sampling: Sampling = GREEDY,
    ) -> list[str]:
        """The continuation of each prompt."""
        rows = self.generate_tokens(prompts, max_new_tokens, sampling)
        pairs = zip(rows, map(self.tokenize, prompts), strict=True)
        return ["".join(self._tokenizer.pieces(row, before)) for row, before in pairs]

    def generate_tokens(
        self,
        prompts: Sequence[str],
        max_new_tokens: int = DEFAULT_NEW_TOKENS,
        sampling: Sampling = GREEDY,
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
        self, prompt: str, max_new_tokens: int = DEFAULT_NEW_TOKENS, sampling: Sampling = GREEDY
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
        if max(tokens) >= self._limits.vocabulary:
            raise OptionError(f"The prompt holds token {max(tokens)}, which the model lacks.")
        return tokens

    def _pieces(
        self, tokens: Iterator[tuple[int, int]], before: Sequence[int] = ()
    ) -> Iterator[str]:
        return self._tokenizer.pieces((token for _, token in tokens), before)

    def _tokens(
        self, rows: list[list[int]], limit: int, sampling: Sampling
    ) -> Iterator[tuple[int, int]]:
        """Each new token, after the index of its prompt."""
        if limit < 0:
            raise OptionError(f"max_new_tokens is {limit}, expected 0 or more.")
        # A stream of random numbers for each prompt, so that batching does not change the text.
        rngs = np.random.default_rng(sampling.seed).spawn(len(rows))
        size = self._batch_size
        return (
            (first + index, token)
            for first in range(0, len(rows) if limit else 0, size)
            for index, token in self._run_batch(
                rows[first : first + size], limit, sampling, rngs[first : first + size]
            )
        )

    def _run_batch(
        self, rows: list[list[int]], limit: int, sampling: Sampling, rngs: list[np.random.Generator]
    ) -> Iterator[tuple[int, int]]:
        self._running = this_run = object()
        # The last token is not read back, and so needs no room in the context.
        room = {index: min(limit, self.context + 1 - len(row)) for index, row in enumerate(rows)}
        logits = self._prefill(rows)
        tokens = np.zeros(self._batch_size, np.int32)
        while self._running is this_run:
            for index in list(room):
                tokens[index] = token = choose(logits[index], sampling, rngs[index])
                ended = token in self._limits.end_tokens
                if not ended:
                    yield index, token
                room[index] -= 1
                if ended or not room[index]:
                    del room[index]
            if not room:
                return
            if self._running is this_run:
                logits = self._decode(tokens)
        raise ij.Error("Another generation has taken this Generator's cache. Load one for each.")


def check_prompt(prompt: str) -> None:
    """What can be checked without a model."""
    if not prompt:
        raise OptionError("The prompt is empty.")
    try:
        prompt.encode()
    except UnicodeEncodeError:
        raise OptionError("The prompt is not valid Unicode text.") from None
