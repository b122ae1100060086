"""The custom call that stands for Fourier transforms until the target is known."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

# A custom call, from the planes of a stack of matrices to those of their lines' transforms.
FFT_CALL = "iree_jax.fft"
# Its attribute that holds a `Transform`.
TRANSFORM = "transform"


@dataclass(frozen=True)
class Transform:
    """A forward transform of `length` complex points, which `fft_passes.radices` can factor.

    The lines that it reads and those that it writes are each the rows or the columns of matrices.
    With `from_real`, a line of twice that length gives the first `length + 1` points of its
    spectrum. `to_real` is the inverse of that, but for its scale.

    With `turns`, element j of line k is then multiplied by exp(-2 pi i j k / n), where a matrix has
    n elements. The results are divided by `divisor`.
    """

    length: int
    from_rows: bool = False
    to_rows: bool = False
    from_real: bool = False
    to_real: bool = False
    turns: bool = False
    divisor: int = 1

    @classmethod
    def of(cls, op: ir.Operation) -> "Transform":
        return cls(**json.loads(op.attributes[TRANSFORM].value))

    def serialize(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    def count_lines(self, shape: Sequence[Any]) -> Any:
        """How many lines each matrix of an operand has."""
        return shape[1 if self.from_rows else 2]

    def result_shapes(self, shape: Sequence[Any]) -> list[tuple[Any, ...]]:
        """The shape of each plane of the result, given that of an operand."""
        size = 2 * self.length if self.to_real else self.length + self.from_real
        lines = self.count_lines(shape)
        plane = (shape[0], lines, size) if self.to_rows else (shape[0], size, lines)
        return [plane] * (1 if self.to_real else 2)
