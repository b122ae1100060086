"""What makes a program fast on a CPU. All of it is chosen from the IR. See docs/performance.md."""

import dataclasses
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.cpu import invariants, loops, products, rows, updates, work
from iree.jax.compiler.globals import Global
from iree.jax.compiler.machines import Machine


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
