"""The rules that JAX lowers with for the backend: those of `export`, and callbacks."""

import functools
from typing import Any

from iree.jax.backend import callbacks, options
from iree.jax.errors import CompileError
from iree.jax.lowering import internals
from iree.jax.lowering.primitives import rules_for, sparse
from iree.jax.lowering.primitives.registry import Unsupported


def all_rules() -> dict[Any, internals.Rule]:
    return _all_rules(bool(sparse.rules()))


@functools.cache
def _all_rules(has_sparse: bool) -> dict[Any, internals.Rule]:
    """A program may import the sparse primitives after its first lowering."""
    listed = rules_for(is_for_gpu=not options.current().is_on_cpu).items()
    ours = {primitive: functools.partial(_apply, rule) for primitive, rule in listed}
    return ours | callbacks.rules()


def _apply(rule: internals.Rule, /, *args: Any, **params: Any) -> Any:
    try:
        return internals.lower_unsharded(rule, *args, **params)
    except Unsupported as error:
        raise CompileError(f"IREE cannot compile `{error.primitive}`: {error}.") from None
