"""Short names for the arrays of a call, as files and tables have them."""

import re
from collections.abc import Sequence


def dotted(path: str) -> str:
    """`x['layers'][0]` as `x.layers.0`."""
    return re.sub(r"\[(['\"]?)(.*?)\1]", r".\2", path)


def of_results(paths: Sequence[str]) -> list[str]:
    """`result['loss']` as `loss`, unless two would then be alike."""
    names = [dotted(path).removeprefix("result.") for path in paths]
    return names if len(set(names)) == len(names) else list(paths)
