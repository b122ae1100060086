"""The compiler's environment variables."""

import math
import os
from pathlib import Path

from iree.jax.errors import OptionError


def number(name: str, default: float) -> float:
    text = os.environ.get(name) or str(default)
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise OptionError(f"{name} is {text!r}, expected a number.")
    return value


def folder(name: str) -> Path | None:
    return Path(text).expanduser() if (text := os.environ.get(name)) else None
