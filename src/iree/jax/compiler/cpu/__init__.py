"""What makes a program fast on a CPU. All of it is chosen from the IR. See docs/performance.md."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.cpu import invariants, loops, products, rows, updates, work
from iree.jax.compiler.globals import Global
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.targets import TUNED_FLAGS
from iree.jax.errors import CompileError, first_line

T = TypeVar("T")


def tune(
    module: ir.Module, declared: dict[str, Global], machine: Machine, weight_dtype: np.dtype[Any]
) -> Machine:
    """Adds packed weights to `declared`. Returns `machine` with the driver that suits the work."""
    if machine.tiles:
        products.rewrite(module, declared, machine.tiles, weight_dtype)
        invariants.hoist(module)
        loops.fuse(module, machine.tiles.lanes)
        rows.fuse(module, machine.tiles.lanes)
        updates.fuse(module, machine.tiles.lanes)
    if machine.platform.driver != "local-task" or not work.is_small(module):
        return machine
    platform = dataclasses.replace(machine.platform, driver="local-sync")
    return dataclasses.replace(machine, platform=platform)


def with_fallback(build: Callable[[Machine], T], machine: Machine) -> T:
    """If IREE refuses the tuned program, builds it again with IREE's own kernels and flags."""
    try:
        return build(machine)
    except CompileError as error:
        if not machine.tiles:
            raise
        refusal = first_line(error)
    flags = tuple(flag for flag in machine.flags if flag not in TUNED_FLAGS)
    built = build(dataclasses.replace(machine, flags=flags, tiles=None))
    warnings.warn(f"Compiled without tuning, so it may be slow. {refusal}", stacklevel=1)
    return built
