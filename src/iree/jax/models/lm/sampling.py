"""Chooses the next token from the logits. This runs on the host, in NumPy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iree.jax.errors import OptionError

# For each setting: its type, a test of its value, and what to say if either fails.
_COUNT = Integral, lambda x: x >= 0, "a whole number, 0 or more"
_ALLOWED: dict[str, tuple[type, Callable[[Any], bool], str]] = {
    "temperature": (Real, lambda x: 0 <= x < math.inf, "0 or more"),
    "top_k": _COUNT,
    "top_p": (Real, lambda x: 0 < x <= 1, "more than 0 and at most 1"),
    "seed": _COUNT,
    "min_p": (Real, lambda x: 0 <= x <= 1, "0 to 1"),
    "repetition_penalty": (Real, lambda x: 0 < x < math.inf, "a number above 0"),
}


@dataclass(frozen=True)
class Sampling:
    """How to draw tokens at random. A setting that is None is the checkpoint's, if it has one.

    Tokens that the text already has are made less likely by `repetition_penalty`. The logits are
    divided by `temperature`, where 0 means greedy. Then the `top_k` likeliest tokens are kept,
    where 0 means all; of those, the fewest whose probabilities sum to `top_p`; and of those, the
    ones that are at least `min_p` times as likely as the first.
    """

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None

    def __post_init__(self) -> None:
        for name, (kind, is_allowed, expected) in _ALLOWED.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and is_allowed(value)):
                raise OptionError(f"{name} is {value!r}, expected {expected}.")


GREEDY = Sampling(temperature=0)


def choose(
    logits: NDArray[np.float32], text: Sequence[int], sampling: Sampling, rng: np.random.Generator
) -> int:
    """The token that follows `text`."""
    if (penalty := sampling.repetition_penalty or 1) != 1:
        seen, logits = logits[text], logits.copy()
        logits[text] = np.where(seen < 0, seen * penalty, seen / penalty)
    if sampling.temperature == 0:
        return int(logits.argmax())
    candidates, top_p = _likeliest(logits, sampling.top_k or len(logits)), sampling.top_p or 1
    if top_p < 1:
        candidates = candidates[np.argsort(-logits[candidates])]
    scores = logits[candidates].astype(np.float64)
    with np.errstate(over="ignore"):
        weights = np.exp((scores - scores.max()) / (sampling.temperature or 1))
    mass = weights.cumsum()
    weights = weights[: mass.searchsorted(top_p * mass[-1]) + 1]
    mass = np.where(weights < (sampling.min_p or 0), 0, weights).cumsum()
    return int(candidates[mass.searchsorted(rng.random() * mass[-1], side="right")])


def _likeliest(logits: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """The `count` likeliest tokens, and as in transformers all that tie with the last of them."""
    if count >= len(logits):
        return np.arange(len(logits))
    best, rest = np.split(np.argpartition(-logits, count - 1), [count])
    return np.concatenate([best, rest[logits[rest] == logits[best[-1]]]])
