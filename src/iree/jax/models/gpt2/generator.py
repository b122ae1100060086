"""Generates text with a compiled GPT-2. Needs neither JAX nor the compiler."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import iree.jax as ij
from iree.jax.errors import OptionError
from iree.jax.models.gpt2 import folder as folders
from iree.jax.models.gpt2.sampling import GREEDY, Sampling, choose

DEFAULT_NEW_TOKENS = 50


class Generator:
    """What `load` returns. It has one KV cache, and so runs one generation at a time.

    A continuation ends at the end-of-text token, after `max_new_tokens`, or with a full context.
    """

    def __init__(self, folder: Path) -> None:
        self._settings = folders.read_settings(folder)
        self._tokenizer = folders.read_tokenizer(folder)
        self._module = ij.load(folder / folders.MODULE)
        self._running = object()

    @property
    def context(self) -> int:
        """How many tokens the model can attend to."""
        return self._settings.context

    def tokenize(self, prompt: str) -> list[int]:
        """The tokens of a prompt. Refuses one that the model cannot continue."""
        check_prompt(prompt)
        encoding = self._tokenizer.encode(prompt, padding=None, truncation=None)
        tokens = [int(token) for token in encoding.ids]
        if not 0 < len(tokens) <= self.context:
            raise OptionError(
                f"The prompt has {len(tokens)} tokens, and the model reads 1 to {self.context}."
            )
        if max(tokens) >= self._settings.vocabulary:
            raise OptionError(f"The prompt holds token {max(tokens)}, which the model lacks.")
        return tokens

    def generate(
        self,
        prompts: Sequence[str],
        max_new_tokens: int = DEFAULT_NEW_TOKENS,
        sampling: Sampling = GREEDY,
    ) -> list[str]:
        """The continuation of each prompt."""
        rows = self.generate_tokens(prompts, max_new_tokens, sampling)
        return [self._tokenizer.decode(row, skip_special_tokens=False) for row in rows]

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
        tokens = self._tokens([self.tokenize(prompt)], max_new_tokens, sampling)
        text = self._tokenizer.decode_stream()
        return (text.step(token) or "" for _, token in tokens)

    def _tokens(
        self, rows: list[list[int]], limit: int, sampling: Sampling
    ) -> Iterator[tuple[int, int]]:
        """Each new token, after the index of its prompt."""
        if limit < 0:
            raise OptionError(f"max_new_tokens is {limit}, expected 0 or more.")
        # A stream of random numbers for each prompt, so that batching does not change the text.
        rngs = np.random.default_rng(sampling.seed).spawn(len(rows))
        size = self._settings.batch_size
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
        logits = self._encode(rows)
        tokens = np.zeros(self._settings.batch_size, np.int32)
        while self._running is this_run:
            for index in list(room):
                tokens[index] = token = choose(logits[index], sampling, rngs[index])
                ended = token in self._settings.end_tokens
                if not ended:
                    yield index, token
                room[index] -= 1
                if ended or not room[index]:
                    del room[index]
            if not room:
                return
            if self._running is this_run:
                logits = self._module.decode(tokens)
        raise ij.Error("Another generation has taken this Generator's cache. Load one for each.")

    def _encode(self, rows: list[list[int]]) -> NDArray[np.float32]:
        size, chunk = self._settings.batch_size, self._settings.chunk
        longest = max(map(len, rows))
        tokens, lengths = np.zeros((size, longest + chunk), np.int32), np.ones(size, np.int32)
        for index, row in enumerate(rows):
            tokens[index, : len(row)], lengths[index] = row, len(row)
        logits = np.empty((size, self._settings.vocabulary), np.float32)
        start = 0
        while start < longest:
            # Folders from earlier releases lack it.
            takes_two = longest - start > chunk and hasattr(self._module, "encode_two")
            encode = self._module.encode_two if takes_two else self._module.encode
            end = start + chunk * (1 + takes_two)
            logits[lengths > start] = encode(tokens[:, start:end], start, lengths)[lengths > start]
            start = end
        return logits


def check_prompt(prompt: str) -> None:
    """What can be checked without a model."""
    if not prompt:
        raise OptionError("The prompt is empty.")
    try:
        prompt.encode()
    except UnicodeEncodeError:
        raise OptionError("The prompt is not valid Unicode text.") from None
