"""Each pass alone, on the file of its name in `passes`. None of this runs iree-compile.

A file's `CHECK` lines are FileCheck's. `AFTER` names passes to run first, and `DONATED` lists the
arguments of the first function that the results of the same numbers may take.
`WEIGHTS` is the option `weight_dtype`.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from filecheck.main import main as filecheck
from iree.compiler import ir

import iree.jax as ij
from iree.jax.compiler import pipeline
from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.globals import Global
from iree.jax.compiler.loops import listing as loops
from iree.jax.compiler.machines import Machine, Tiles
from iree.jax.compiler.plan import listing
from iree.jax.compiler.repairs import spirv, vmvx, wasm
from iree.jax.compiler.unit import Unit
from iree.jax.format.arrays import ArraySpec
from iree.jax.format.manifest import Platform

FOLDER = Path(__file__).with_name("passes")
PASSES = {step.name: step for step in pipeline.PASSES}
AVX = Machine(Platform("host", "local-task", "x86_64", ()), (), Tiles(lanes=8, panel=16, rows=6))


def directive(text, name):
    return [word for line in re.findall(f"// {name}: (.*)", text) for word in line.split(", ")]


def unit_of(text):
    """Until `declare-globals`, a unit keeps its globals outside its module."""
    unit = Unit(ir.Module.parse(text), {}, AVX)
    for op in ops.find(unit.module.operation, "ml_program.global"):
        symbol, value = op.attributes["sym_name"].value, np.array(op.attributes["value"], order="C")
        is_mutable = "is_mutable" in op.attributes
        unit.globals[symbol] = Global(symbol, symbol, ArraySpec.of(value), value, is_mutable)
        op.erase()
    arguments = unit.module.body.operations[0].regions[0].blocks[0].arguments
    unit.donated = {arguments[i]: i for i in map(int, directive(text, "DONATED"))}
    unit.weight_dtype = np.dtype(*directive(text, "WEIGHTS") or ["float32"])
    return unit


def text_of(unit):
    if unit.plan:
        return listing.text(unit.plan)
    parts = [loops.text(x.block, [*x.sources], with_reasons=True) for x in unit.loops]
    return "\n".join(parts) or unit.module.operation.get_asm(assume_verified=True)


def outcome(name, text):
    unit = unit_of(text)
    try:
        for step in (*directive(text, "AFTER"), name):
            PASSES[step].run(unit)
    except ij.CompileError as error:
        return f"error: {error}"
    lines = [
        text_of(unit),
        f"globals: {', '.join(unit.globals)}",
        f"driver: {unit.machine.platform.driver}",
    ]
    return "\n".join(lines + [f"remark: {x.primitive} {x.text}" for x in unit.remarks])


def assert_checks_pass(source, text, tmp_path):
    (tmp_path / "result").write_text(text + "\n")
    with pytest.raises(SystemExit) as ended:
        filecheck(["filecheck", "--input-file", str(tmp_path / "result"), str(source)])
    assert ended.value.code == 0, text


@pytest.mark.parametrize("name", PASSES)
def test_a_pass(name, tmp_path):
    source = FOLDER / f"{name}.mlir"
    with ir.Context(), ir.Location.unknown():
        assert_checks_pass(source, outcome(name, source.read_text()), tmp_path)


@pytest.mark.parametrize(
    ("name", "repair"),
    [
        ("repair-vmvx", vmvx.repair),
        ("forbid-fast-math", spirv.forbid_fast_math),
        ("replace-wasm-routines", wasm.repair),
    ],
)
def test_a_repair(name, repair, tmp_path):
    source = FOLDER.with_name("repairs") / f"{name}.mlir"
    with ir.Context(), ir.Location.unknown():
        repair(module := ir.Module.parse(source.read_text()))
        assert_checks_pass(source, str(module), tmp_path)


def test_no_file_is_left_from_a_pass_that_is_gone():
    assert {path.stem for path in FOLDER.iterdir()} == set(PASSES)
