"""The primitives of `jax.experimental.sparse`, which exist only once a program has imported it."""

import functools
import sys
from typing import Any

from iree.jax.lowering import internals
from iree.jax.lowering.primitives.sparse import known, products, solving


def rules(is_for_gpu: bool = False) -> dict[Any, internals.Rule]:
    """For patterns that only a call decides. A GPU takes JAX's own gathers and scatters."""
    return _rules(is_for_gpu) if _is_imported() else {}


def with_known_patterns(closed: Any) -> Any:
    """A closed jaxpr in which the work on each constant pattern has been done already."""
    specialists: dict[str, known.Specialist] = {
        "bcoo_dot_general": products.with_known_coordinates,
        "bcsr_dot_general": products.with_known_rows,
        "spsolve": solving.with_known_pattern,
    }
    return known.specialized(closed, specialists) if _is_imported() else closed


def _is_imported() -> bool:
    return "jax.experimental.sparse" in sys.modules


@functools.cache
def _rules(is_for_gpu: bool) -> dict[Any, internals.Rule]:
    by_name = {name: functools.partial(_product, name) for name in products.SERVES}
    everything = ({} if is_for_gpu else by_name) | solving.rule.by_name
    return {internals.find_primitive(name): rule for name, rule in everything.items()}


def _product(name: str, ctx: Any, /, *args: Any, **params: Any) -> Any:
    is_ours = products.SERVES[name](*ctx.avals_in, **params)
    rule = products.rule.by_name[name] if is_ours else internals.stock_rule(ctx.primitive)
    assert rule
    return rule(ctx, *args, **params)
