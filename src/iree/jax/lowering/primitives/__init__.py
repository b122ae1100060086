"""How primitives are lowered for IREE, where JAX's own way fails there, is wrong or is slow."""

from typing import Any

from jax.extend.core import Primitive

from iree.jax.lowering import internals, kernel_call
from iree.jax.lowering.math import formula_call
from iree.jax.lowering.primitives import (
    contractions,
    cumulative,
    exponentials,
    fourier,
    indexing,
    long_sums,
    precision,
    random_bits,
    reductions,
    registry,
    sliding,
    sorting,
    sparse,
    windows,
)
from iree.jax.lowering.primitives.linalg import (
    factors,
    hermitian,
    householder,
    nonsymmetric,
    singular,
    substitution,
    tridiagonal,
)

_FAMILIES = (
    *(
        contractions,
        cumulative,
        fourier,
        indexing,
        exponentials,
        precision,
        random_bits,
        reductions,
        sorting,
        windows,
    ),
    *(factors, hermitian, householder, nonsymmetric, singular, substitution, tridiagonal),
)


def _call_exported(*args: Any, **params: Any) -> Any:
    # Only now, since that package imports this one.
    from iree.jax.lowering.exported import call

    return call.lower(*args, **params)


RULES: dict[Primitive, internals.Rule] = registry.by_primitive(x.rule for x in _FAMILIES) | {
    kernel_call.kernel_p: kernel_call.lower,
    formula_call.formula_p: formula_call.lower,
    sliding.windows_p: sliding.lower,
    fourier.lines_p: fourier.lower,
    fourier.radix_two_p: fourier.rule.by_name["radix_two"],
    long_sums.long_sum_p: long_sums.lower,
}
RULES[internals.primitives()["call_exported"]] = _call_exported


def rules_for(is_for_gpu: bool) -> dict[Primitive, internals.Rule]:
    if not is_for_gpu:
        return RULES | sparse.rules()
    # Only now, since that package imports this one.
    from iree.jax.lowering.primitives import gpu

    return RULES | gpu.RULES | sparse.rules(is_for_gpu)
