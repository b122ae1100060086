"""Compiles an incoming program: from common kernels, or through the pipeline that `export` uses."""

import functools
from dataclasses import replace

from iree.jax.backend import eager, options, routines
from iree.jax.backend.built import Built, GpuCode
from iree.jax.backend.incoming import Incoming
from iree.jax.compiler import pipeline
from iree.jax.compiler.ir.globals import Global
from iree.jax.compiler.link.linker import Linker
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.unit import Unit
from iree.jax.compiler.vm.module import compile_plan
from iree.jax.format.arrays import Array, ArraySpec


def build(program: Incoming, may_overwrite: bool, is_hot: bool = False) -> Built:
    chosen = options.current()
    built: Built | None = eager.build(program) if chosen.is_on_cpu and not is_hot else None
    if built is None:
        link = functools.partial(_link, program, *program.lowered(), may_overwrite)
        built = pipeline.build(link, functools.partial(_compile, program), options.machine())
    return built if chosen.driver == options.AUTO else replace(built, driver=chosen.driver)


def _link(
    program: Incoming, stablehlo: str, arrays: list[Array], may_overwrite: bool, machine: Machine
) -> Unit:
    weights = [
        Global(f"weight{index}", f"constant {index}", ArraySpec.of(array), array)
        for index, array in enumerate(arrays)
    ]
    # With one name for all, equal programs share an entry of the cache.
    linker = Linker("jit", weights)
    main = linker.add_function("main", stablehlo, [g.symbol for g in weights])
    values = dict(zip(program.passed, main.regions[0].blocks[0].arguments, strict=True))
    donated = {
        values[argument]: program.returned.index(result)
        for argument, result in program.donated.items()
        if may_overwrite and result in program.returned
    }
    return Unit(
        linker.module,
        linker.globals,
        machine,
        lambda _: True,
        donated=donated,
    )


def _compile(program: Incoming, unit: Unit) -> Built:
    assert unit.machine and unit.plan
    driver, weights = unit.machine.platform.driver, _weights(unit)
    if unit.is_for_cpu:
        return routines.assemble(program, unit.plan, weights, driver)
    overwritten = routines.overwritten(program, *unit.plan.procedures)
    return GpuCode(compile_plan(unit), weights, driver, overwritten)


def _weights(unit: Unit) -> dict[str, Array]:
    return {key: global_.stored_value for key, global_ in unit.weights.items()}
