"""The rules that a GPU takes in place of those whose kernels leave long work to one thread.

They are array operations, or kernels with a thread for each element. No result depends on the order
in which threads run.
"""

from jax.extend.core import Primitive

from iree.jax.lowering import internals
from iree.jax.lowering.primitives import fourier, registry
from iree.jax.lowering.primitives.gpu import (
    bands,
    factors,
    pools,
    reflections,
    rotations,
    scans,
    scatters,
    sorting,
    spectra,
    transforms,
)

_FAMILIES = bands, factors, pools, reflections, rotations, scans, scatters, sorting, spectra

RULES: dict[Primitive, internals.Rule] = registry.by_primitive(x.rule for x in _FAMILIES) | {
    fourier.lines_p: transforms.rule.by_name["fft"],
    fourier.radix_two_p: transforms.rule.by_name["radix_two"],
}
