"""The rules that JAX lowers with for the backend: those of `export`, and callbacks."""

import functools
from typing import Any

from iree.jax.backend import callbacks
from iree.jax.errors import CompileError
from iree.jax.lowering import internals
from iree.jax.lowering.primitives import RULES, sparse
from iree.jax.lowering.primitives.registry import Unsupported


def all_rules() -> dict[Any, internals.Rule]:
    return _all_rules(*sparse.rules().items())


@functools.cache
def _all_rules(*optional: tuple[Any, internals.Rule]) -> dict[Any, internals.Rule]:
    listed = *RULES.items(), *optional
    ours = {primitive: functools.partial(_apply, rule) for primitive, rule in listed}
    return ours | callbacks.rules()


def _apply(rule: internals.Rule, /, *args: Any, **params: Any) -> Any:
    try:
        return internals.lower_unsharded(rule, *args, **params)
    except Unsupported as error:
        raise CompileError(f"IREE cannot compile `{error.primitive}`: {error}.") from None
