"""What to compile from a checkpoint. Wrong options are refused here, before anything is read."""

from dataclasses import dataclass
from pathlib import Path

import iree.jax as ij
from iree.jax.errors import OptionError
from iree.jax.models.lm.folder import LM

WEIGHT_DTYPES = "float32", "float16", "bfloat16", "int8", "int4"


@dataclass(frozen=True)
class Recipe:
    """An option that is None has its default, or the value that an exported folder has.

    `stem` names the folder's files, and chooses the module's procedures.
    """

    model: str
    weight_dtype: str | None
    context: int | None = None
    revision: str | None = None
    target: "str | ij.Target" = "host"
    batch_size: int | None = None
    stem: str = LM

    def __post_init__(self) -> None:
        for name in ("context", "batch_size"):
            if (value := getattr(self, name)) is not None and (type(value) is not int or value < 1):
                raise OptionError(f"{name} is {value!r}, expected 1 or more.")
        if (dtype := self.weight_dtype) not in (None, *WEIGHT_DTYPES):
            raise OptionError(f"weight_dtype is {dtype!r}, expected one of {WEIGHT_DTYPES}.")
        if (revision := self.revision) is not None and not (isinstance(revision, str) and revision):
            raise OptionError(f"revision is {revision!r}, expected a branch, a tag or a commit.")
        if revision and Path(self.model).is_dir():
            raise OptionError(
                f"{self.model} is a folder, and only a model on the hub has a revision."
            )

    @property
    def dtype(self) -> str:
        return self.weight_dtype or "float32"

    @property
    def rows(self) -> int:
        return self.batch_size or 1
