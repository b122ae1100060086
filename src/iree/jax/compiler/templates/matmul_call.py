"""Calls the matmul kernel, with the elementwise work that follows a matmul as its epilogue."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from iree.compiler import ir

from iree.jax.compiler import estimates
from iree.jax.compiler.ir import fingerprints, ops, view_axes
from iree.jax.compiler.ir.shapes import Shape
from iree.jax.compiler.kernels import calls, dtypes
from iree.jax.compiler.kernels.calls import KernelTable
from iree.jax.compiler.kernels.indices import Index
from iree.jax.compiler.kernels.statements import Array
from iree.jax.compiler.kernels.values import Value
from iree.jax.compiler.schedule import formulas
from iree.jax.compiler.schedule.formulas import Formulas
from iree.jax.compiler.templates import matmul_kernel, views
from iree.jax.compiler.templates.matmul_kernel import Plan, Results, Stages
from iree.jax.compiler.templates.views import View


@dataclass(frozen=True)
class Epilogue:
    """`steps` turn `accumulator` into the result, and read `inputs` besides."""

    accumulator: ir.Value
    steps: Sequence[ir.Operation]
    inputs: Sequence[ir.Value]


def insert(
    kernels: KernelTable,
    plan: Plan,
    given: Sequence[View],
    stages_of: Callable[[Sequence[Array], Value], Stages],
    epilogue: Epilogue,
    kind: Hashable,
) -> ir.Operation:
    """Inserts the call of a matmul kernel, which is traced unless an equal one has been.

    `kind` must have all that `stages_of` depends on, apart from the plan and the arrays.
    """
    starts = [choice.start for view in given for choice in view.choices]
    read = formulas.sources([*starts, *epilogue.inputs])
    shape = plan.batch_size, plan.row_count, plan.columns
    last = epilogue.steps[-1].result if epilogue.steps else epilogue.accumulator
    # The accumulators wait for the epilogue in the result's memory, if they fit it.
    dtype = ops.dtype(epilogue.accumulator)
    kinds = {ops.dtype(x): ops.reshaped_type(x, shape) for x in (last, epilogue.accumulator)}
    types = list(kinds.values())

    def write() -> None:
        arrays = [views.bind_flat(view.base, dtype) for view in given]
        stored = Formulas(read, epilogue.accumulator)
        arrays = [
            views.at_start(array, view, stored) for array, view in zip(arrays, given, strict=True)
        ]
        finish = None
        if not all(map(view_axes.keeps_order, epilogue.steps)):
            matrix = plan.batch_size * plan.row_count, plan.columns
            finish = functools.partial(_finish, epilogue, stored, matrix)
        results = [dtypes.bind(kind, shape).reshape(-1, plan.columns) for kind in kinds]
        memory = Results(results[-1], results[0], finish)
        matmul_kernel.write(plan, memory, functools.partial(stages_of, arrays))

    label, bases = calls.label("matmul", [*shape, plan.depth_size]), [view.base for view in given]
    work = fingerprints.of([last, *starts], [epilogue.accumulator, *read])
    traced, _ = kernels.trace(write, plan, kind, work, *(view.placement for view in given))
    call = kernels.call(traced, label, [*bases, *read], types, plan.workgroups)
    batch, rows, columns, depth = *shape, plan.depth_size
    each = batch * depth * columns
    estimates.record(call, estimates.of_matmul(each * rows, each + batch * rows * columns))
    return call


def _finish(
    epilogue: Epilogue, given: Formulas, shape: Shape, index: Index, accumulator: Value
) -> Value:
    return given.read(epilogue.steps[-1].result, index, tuple(shape), accumulator)
