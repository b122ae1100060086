"""Calls, branches and loops."""

from typing import Any

import numpy as np
from jax import Array, lax

from iree.jax.lowering.exported.table import Table

operation = Table()


@operation("func.call")
def _call(*operands: Array, regions: Any) -> Any:
    return regions[0](*operands)


@operation("stablehlo.case")
def _case(index: Any, *, regions: Any) -> Any:
    """An index out of range takes the last branch."""
    last = len(regions) - 1
    # The branches of other platforms may hold anything.
    if isinstance(index, np.ndarray):
        return regions[index if 0 <= index < last else last]()
    return lax.switch(lax.select(index < 0, np.int32(last), index), regions)


@operation("stablehlo.if")
def _if(condition: Array, *, regions: Any) -> Any:
    return lax.cond(condition, *regions)


@operation("stablehlo.while")
def _while(*start: Array, regions: Any) -> Any:
    condition, body = regions
    return lax.while_loop(lambda xs: condition(*xs)[0], lambda xs: body(*xs), list(start))


@operation("stablehlo.optimization_barrier")
def _barrier(*operands: Array) -> Any:
    return lax.optimization_barrier(operands)
