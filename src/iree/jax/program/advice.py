"""Guesses, from JAX's message, which constraint on symbolic sizes a procedure lacks."""

import re
from collections.abc import Iterator, Mapping

from iree.jax.format import sizes

# A size without nested calls, such as `2*t + 1`.
_SIZE = r"([\w *+-]+)"
_UNDECIDED = re.compile(rf"\b(?:min|max)\({_SIZE}, {_SIZE}\)|'{_SIZE}' [<>]=? '{_SIZE}'")
_MOST_GUESSES = 6


def constraints(message: str, examples: Mapping[str, int]) -> list[str]:
    """Those that would decide a comparison in it. Any that the examples violate come last."""
    guesses = dict.fromkeys(_guesses(message))
    return sorted(guesses, key=lambda text: not _holds(text, examples))[:_MOST_GUESSES]


def _guesses(message: str) -> Iterator[str]:
    for found in _UNDECIDED.finditer(message):
        a, b = sorted(filter(None, found.groups()), key=lambda x: not re.search(r"[A-Za-z_]", x))
        if b == "0" and " - " in a:
            a, b = a.rsplit(" - ", 1)
        yield from (f"{a} <= {b}", f"{a} >= {b}")


def _holds(text: str, examples: Mapping[str, int]) -> bool:
    left, comparison, right = re.split(" ([<>]=) ", text)
    try:
        a, b = (sizes.evaluate(sizes.parse(side), examples) for side in (left, right))
    except (KeyError, ValueError):
        return True
    return bool(a <= b if comparison == "<=" else a >= b)
