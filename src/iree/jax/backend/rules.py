"""The rules that JAX lowers with for the backend: those of `export`, and callbacks."""

import functools
from typing import Any

from iree.jax.backend import callbacks
from iree.jax.errors import CompileError
from iree.jax.lowering import internals
from iree.jax.lowering.primitives import RULES
from iree.jax.lowering.primitives.registry import Unsupported


@functools.cache
def all_rules() -> dict[Any, internals.Rule]:
    ours = {primitive: functools.partial(_apply, rule) for primitive, rule in RULES.items()}
    return ours | callbacks.rules()


def _apply(rule: internals.Rule, /, *args: Any, **params: Any) -> Any:
    try:
        return internals.lower_unsharded(rule, *args, **params)
    except Unsupported as error:
        raise CompileError(f"IREE cannot compile `{error.primitive}`: {error}.") from None
