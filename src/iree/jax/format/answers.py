"""JAX's answers to calls, and how closely a module must meet them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from iree.jax.format.arrays import Array


@dataclass(frozen=True)
class Report:
    """What `verify` or `self_test` found. It is true if nothing differs."""

    compared: int
    differences: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.differences

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.ok:
            return f"All {self.compared} arrays match JAX."
        if not self.compared:
            return " ".join(self.differences)
        headline = f"{len(self.differences)} of {self.compared} arrays differ from JAX:"
        return "\n  ".join((headline, *self.differences))


class Answer(NamedTuple):
    """JAX's array, or with a `step`, every so many of its elements. Integers must be equal."""

    values: Array
    rtol: float = 0
    atol: float = 0
    step: int = 1

    def difference(self, actual: Array) -> str | None:
        expected, actual = self.values, actual.ravel()[:: self.step] if self.step > 1 else actual
        if actual.shape != expected.shape:
            return f"IREE has the shape {actual.shape}, and JAX {expected.shape}."
        with np.errstate(all="ignore"):
            ours, theirs = widened(actual), widened(expected)
            gaps = np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf)
            if is_exact(expected):
                differs = actual != expected
            else:
                differs = ~np.isclose(ours, theirs, self.rtol, self.atol, equal_nan=True)
        if not differs.any():
            return None
        worst = np.unravel_index(np.argmax(np.where(differs, gaps, -1)), differs.shape)
        return (
            f"{differs.sum()} of {differs.size} elements differ, by up to {gaps[worst]:.3g} at "
            f"{[int(i) * self.step for i in worst]}, where IREE has {actual[worst]} and JAX "
            f"{expected[worst]}."
        )


class Call(NamedTuple):
    """`results` is the error's text if one of the program's checks fails.

    `state` is what the call leaves, by path.
    """

    procedure: str
    arguments: Sequence[Array]
    results: Sequence[Answer] | str
    state: dict[str, Answer]


def is_exact(array: Array) -> bool:
    return "float" not in array.dtype.name and array.dtype.kind != "c"


def widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
