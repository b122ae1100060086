"""How primitives are lowered for IREE, where JAX's own way fails there, is wrong or is slow."""

from jax.extend.core import Primitive

from iree.jax.lowering import internals, kernel_call
from iree.jax.lowering.rules import (
    cumulative,
    fourier,
    indexing,
    powers,
    products,
    reductions,
    sliding,
    sorting,
    windows,
)
from iree.jax.lowering.rules.linalg import (
    hermitian,
    householder,
    nonsymmetric,
    singular,
    triangular,
)

_FAMILIES = (
    *(cumulative, fourier, indexing, powers, products, reductions, sorting, windows),
    *(hermitian, householder, nonsymmetric, singular, triangular),
)

RULES: dict[Primitive, internals.Rule] = {
    primitive: rule
    for family in _FAMILIES
    for name, rule in family.rule.by_name.items()
    # Some exist in only some releases of JAX.
    if (primitive := internals.primitives().get(name))
} | {kernel_call.kernel_p: kernel_call.lower, sliding.windows_p: sliding.lower}
