"""Traces the kernel of a fused block."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.loops import items
from iree.jax.compiler.loops.statements import Block, Compute, Fused
from iree.jax.compiler.schedule import nests, strips
from iree.jax.compiler.schedule.arrays import Arrays
from iree.jax.compiler.schedule.memory import Program
from iree.jax.compiler.schedule.sequence import Sequencer
from iree.jax.compiler.schedule.target import Target


class Interface(NamedTuple):
    """How to launch a kernel. `operands` and `results` are positions among those of its block.

    It overwrites the first `updates` operands with its first results. It takes the stop flag after
    the other operands if it `polls`, and has one more result if it needs `scratch` bytes.
    """

    operands: Sequence[int]
    results: Sequence[int]
    updates: int
    workgroups: Size
    polls: bool = False
    scratch: Size = 0


def write(fused: Fused, target: Target, polls: bool) -> Interface:
    """With `polls`, a loop that may run long ends once the stop flag is set."""
    block, inputs, (first, *others) = fused.block, fused.block.inputs, fused.block.statements
    if isinstance(first, Compute) and not others and fused.count is None:

        def write_nests(arrays: Arrays) -> Size:
            site = nests.Site(target, arrays.memory, arrays.locate_own, arrays.tile)
            return nests.write_in_parallel(first.nests, site)

        return write_alone(block, first, write_nests)
    cut = None
    if fused.count is not None:
        batch = items.batch(block.statements, fused.count)
        assert batch
        cut = strips.choose(batch, frozenset(block.results), target.lanes)
        block = dataclasses.replace(block, statements=batch.statements)
    common = set(block.results).difference(cut.batch.layouts) if cut else ()
    program = Program(block, inputs, cut.nbytes if cut else lambda array: array.nbytes, common)
    operands = list(dict.fromkeys([*program.donated, *range(len(inputs))]))
    results = list(dict.fromkeys([*program.donated.values(), *range(len(block.results))]))
    arrays = Arrays(cut)
    for position in operands:
        arrays.bind(program.inputs[position], inputs[position])
    flag = statements.next_binding(np.dtype(np.int32), 1) if polls else None
    for position in results[len(program.donated) :]:
        arrays.bind(program.results[position], block.results[position])
    scratch = arrays.allocate(program)
    sequencer = functools.partial(Sequencer, program, arrays, target, flag)
    for staged in arrays.staged:
        sequencer({}, {}).copy(*staged)
    if cut:
        _write_strips(cut, sequencer)
    else:
        sequencer({}, {}).write(program.steps)
    workgroups = cut.workgroups if cut else 1
    return Interface(operands, results, len(program.donated), workgroups, polls, scratch)


def _write_strips(cut: strips.Strips, sequencer: "functools.partial[Sequencer]") -> None:
    first = statements.workgroup() * cut.each
    with statements.loop(first, values.minimum(first + cut.each, cut.strip.size)) as strip:
        left = values.minimum(cut.batch.count - strip * cut.length, cut.length)
        writer = sequencer({cut.strip: strip}, {cut.within: left} if cut.is_ragged else {})
        writer.write(writer.program.steps)


def write_alone(
    block: Block, statement: Compute, write_nests: Callable[[Arrays], Size]
) -> Interface:
    """For a kernel of one statement. `write_nests` returns the number of workgroups.

    An input that is both updated and read is given twice, and the plan then copies it.
    """
    updated, new = list(statement.bases), [x for x in statement.results if x not in statement.bases]
    arrays = Arrays(None)
    for array in (*updated, *statement.read, *new):
        arrays.bind(array, array)
    workgroups = write_nests(arrays)
    operands = list(map(block.inputs.index, (*statement.bases.values(), *statement.read)))
    return Interface(
        operands, list(map(block.results.index, (*updated, *new))), len(updated), workgroups
    )
