"""From an incoming program to a module, through the linker and the driver that `export` uses."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from iree.compiler import ir

from iree.jax.backend import options
from iree.jax.backend.incoming import Incoming
from iree.jax.compiler import cpu, destinations, machines
from iree.jax.compiler import globals as globals_
from iree.jax.compiler.globals import Global
from iree.jax.compiler.linker import Linker
from iree.jax.compiler.rewrites import arithmetic
from iree.jax.compiler.targets import Target
from iree.jax.format.arrays import Array, ArraySpec


@dataclass(frozen=True)
class Built:
    """`main` takes the arguments that have bytes, and then a buffer for each of `destinations`.

    Those map a result to the argument whose buffer is to be passed, or to None for a new one.
    `overwritten` lists all the arguments that the code writes to.
    """

    code: bytes
    weights: dict[str, Array]
    driver: str
    destinations: dict[int, int | None]
    overwritten: list[int]


def build(program: Incoming, may_overwrite: bool) -> Built:
    chosen = options.current()
    machine = machines.resolve(Target(chosen.target, flags=chosen.flags))
    built = cpu.with_fallback(functools.partial(_build, program, may_overwrite), machine)
    return built if chosen.driver == options.AUTO else replace(built, driver=chosen.driver)


def _build(program: Incoming, may_overwrite: bool, machine: machines.Machine) -> Built:
    weights = [
        Global(f"weight{index}", f"constant {index}", ArraySpec.of(array), array)
        for index, array in enumerate(program.weights)
    ]
    passed, returned = (
        [index for index, port in enumerate(ports) if port.whole.nbytes]
        for ports in (program.arguments, program.results)
    )
    with ir.Context(), ir.Location.unknown():
        # With one name for all, equal programs share an entry of the cache.
        linker = Linker("jit", weights)
        main = linker.add_function("main", program.stablehlo, [g.symbol for g in weights])
        values = dict(zip(passed, main.regions[0].blocks[0].arguments, strict=True))
        donors = {
            result: argument
            for argument, result in program.donated.items()
            if may_overwrite and result in returned
        }
        linker.donated = {values[donors[r]]: returned.index(r) for r in donors}
        shared = {
            result: argument
            for result, argument in donors.items()
            if destinations.share_if_safe(values[argument], returned.index(result))
        }
        machine = cpu.tune(linker.module, linker.globals, machine, np.dtype(np.float32))
        linker.drop_unused_globals()
        stored = linker.finish(globals_.external, machine)
        updated = {r: a for r, a in donors.items() if values[a] in linker.overwritten}
        places = {result: shared.get(result) for result in returned if result not in updated}
        destinations.add(main, [returned.index(result) for result in places])
        code = arithmetic.compile_module(linker.module, machine).data
    return Built(
        code,
        {key: global_.stored_value for key, global_ in stored.items()},
        machine.platform.driver,
        places,
        [*shared.values(), *updated.values()],
    )
