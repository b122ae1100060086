"""Chooses the next token from the logits. This runs on the host, in NumPy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from iree.jax.errors import OptionError


@dataclass(frozen=True)
class Sampling:
    """How to draw tokens at random.

    The logits are divided by `temperature`, where 0 means greedy. Then the `top_k` likeliest
    tokens are kept, and of those the fewest whose probabilities sum to `top_p`.
    """

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise OptionError(f"temperature is {self.temperature}, expected 0 or more.")
        if self.top_k is not None and self.top_k < 1:
            raise OptionError(f"top_k is {self.top_k}, expected 1 or more.")
        if not 0 < self.top_p <= 1:
            raise OptionError(f"top_p is {self.top_p}, expected more than 0 and at most 1.")
        if self.seed is not None and self.seed < 0:
            raise OptionError(f"seed is {self.seed}, expected 0 or more.")


GREEDY = Sampling(temperature=0)


def choose(logits: NDArray[np.float32], sampling: Sampling, rng: np.random.Generator) -> int:
    if sampling.temperature == 0:
        return int(logits.argmax())
    candidates = np.arange(len(logits))
    if sampling.top_k is not None and sampling.top_k < len(logits):
        candidates = np.argpartition(-logits, sampling.top_k - 1)[: sampling.top_k]
    if sampling.top_p < 1:
        candidates = candidates[np.argsort(-logits[candidates])]
    scores = logits[candidates].astype(np.float64)
    with np.errstate(over="ignore"):
        mass = np.exp((scores - scores.max()) / sampling.temperature).cumsum()
    mass = mass[: mass.searchsorted(sampling.top_p * mass[-1]) + 1]
    return int(candidates[mass.searchsorted(rng.random() * mass[-1], side="right")])


def penalize(logits: NDArray[np.float32], tokens: Sequence[int], penalty: float) -> None:
    """Makes the tokens that a text already has less likely, in place."""
    if penalty != 1:
        seen = logits[tokens]
        logits[tokens] = np.where(seen < 0, seen * penalty, seen / penalty)
