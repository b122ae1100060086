"""Every pass, in order. Exports, the backend and C libraries all come through here.

docs/compiler.md follows a program through them, and tests/compiler/passes shows each one alone.
"""

import functools
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeVar

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import bugs, settings, snapshots
from iree.jax.compiler.fusion import attention, partitioner, passes, patterns
from iree.jax.compiler.fusion.chains.pattern import Chains
from iree.jax.compiler.graph import (
    algebra,
    batched_loops,
    channels_last,
    complex_boundaries,
    complex_parts,
    convolutions,
    dead_code,
    deferred_sums,
    elementary,
    empty_operands,
    hoisting,
    long_sums,
    masks,
    residuals,
    simplify,
    size_names,
    unset_stacks,
    unsupported,
    view_chains,
)
from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.locations import Frame
from iree.jax.compiler.kernels import variants
from iree.jax.compiler.link import checks, declarations, imports, subroutines
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.planner import planning
from iree.jax.compiler.portable import (
    blocks,
    copying,
    dispatches,
    dynamic,
    fused_reads,
    reverses,
    variadic_reductions,
)
from iree.jax.compiler.templates import fft_kernel, gpu_weights, long_matmuls, sort_kernel
from iree.jax.compiler.toolchain import cache, diagnostics
from iree.jax.compiler.unit import DUMP_DIR, RegionKey, Unit
from iree.jax.errors import CompileError

T = TypeVar("T")

# After so many of our kernels have been refused one by one, none is used.
_MOST_REFUSALS = 3


class Pass(NamedTuple):
    name: str
    run: Callable[[Unit], None]
    applies: Callable[[Unit], object] = lambda _: True


def _on_module(rewrite: Callable[[ir.Module], None]) -> Callable[[Unit], None]:
    return lambda unit: rewrite(unit.module)


def _fuse(pattern: type[partitioner.Pattern]) -> Callable[[Unit], None]:
    return functools.partial(partitioner.fuse, pattern)


def _has_target(unit: Unit) -> object:
    return unit.machine


def _is_for_cpu(unit: Unit) -> object:
    return unit.is_for_cpu


def _is_for_gpu(unit: Unit) -> object:
    """IREE's interpreter runs a GPU's kernels too."""
    return not unit.is_for_cpu


def _is_tuned(unit: Unit) -> object:
    return unit.machine and unit.machine.is_tuned


def _has_templates(unit: Unit) -> object:
    return _is_tuned(unit) and unit.is_for_cpu


def _rounds_gpu_weights(unit: Unit) -> object:
    return _is_for_gpu(unit) and unit.weight_dtype != np.float32


def _has_workers(unit: Unit) -> object:
    return unit.is_for_cpu and unit.machine and unit.machine.platform.driver == "local-task"


_FOR_ALL = (
    Pass("inline-subroutines", _on_module(subroutines.inline_all), lambda x: not x.is_for_cpu),
    Pass("drop-imports", _on_module(imports.drop), lambda unit: not unit.machine),
    Pass("choose-variants", lambda unit: variants.choose(unit.module, unit.machine)),
    Pass("read-kernels", lambda unit: unit.kernels.read(unit.module)),
    Pass("merge-weights", declarations.merge_equal, _has_target),
    Pass("simplify", _on_module(simplify.simplify)),
    Pass("read-functions", _on_module(elementary.read_calls)),
    Pass("choose-sums", long_sums.choose),
    Pass("lower-checks", _on_module(checks.lower)),
    Pass("refuse-unsupported", _on_module(unsupported.refuse)),
    Pass("split-complex", _on_module(complex_parts.split)),
    Pass("name-sizes", _on_module(size_names.name_sizes), _has_target),
    Pass("read-complex-as-pairs", _on_module(complex_boundaries.read_as_pairs), _has_target),
    Pass("multiply-masks", masks.multiply_as_xla_does),
    Pass("sink-transposes", _on_module(channels_last.sink_transposes), _has_target),
    Pass("convert-convolutions", convolutions.convert),
    Pass("schedule-ffts", fft_kernel.schedule),
)
# For a target, everything becomes a kernel of ours, and then a step of a plan.
_TO_PLAN = (
    Pass("remove-empty-operands", _on_module(empty_operands.remove)),
    Pass("simplify-algebra", algebra.simplify),
    Pass("pack-gpu-weights", gpu_weights.pack, _rounds_gpu_weights),
    Pass("remove-dead-code", _on_module(dead_code.remove)),
    Pass("schedule-sorts", sort_kernel.schedule, _is_for_cpu),
    Pass("mark-batched-loops", _on_module(batched_loops.mark), _is_for_cpu),
    Pass("cut-view-chains", _on_module(view_chains.cut)),
    Pass("hoist-invariants", _on_module(hoisting.hoist_invariants), _is_tuned),
    Pass("drop-residuals", _on_module(residuals.drop), _has_templates),
    Pass("defer-sums", _on_module(deferred_sums.defer), _has_templates),
    Pass("fuse-attention", _fuse(attention.Attention), _has_templates),
    Pass("fuse-chains", _fuse(Chains), _has_templates),
    Pass("split-long-matmuls", long_matmuls.split, _has_templates),
    Pass("fuse-matmuls", _fuse(patterns.Matmuls), _has_templates),
    Pass("hoist-packing", _on_module(hoisting.hoist_invariants), _has_templates),
    _HOIST := Pass("hoist-constants", hoisting.hoist_constants),
    Pass("leave-stacks-unset", unset_stacks.leave, _has_templates),
    Pass("lower-to-loops", passes.lower),
    Pass("narrow-updates", passes.narrow_updates, passes.may_fuse),
    Pass("choose-storage", passes.choose_storage, passes.may_fuse),
    Pass("split-reductions", passes.split_reductions, _is_for_gpu),
    Pass("merge-nests", passes.merge_nests, passes.may_fuse),
    Pass("split-wide", passes.split_wide, _is_for_gpu),
    Pass("group-launches", passes.group_launches),
    Pass("write-kernels", passes.write_kernels),
    Pass("drop-unused-weights", declarations.drop_unused, _has_target),
    Pass("plan", planning.make),
    Pass("choose-threading", planning.choose_threading, _has_workers),
)
# A module without a target is for a stock iree-compile, in forms that it gets right.
_TO_PORTABLE = (
    Pass("expand-reverses", _on_module(reverses.expand)),
    Pass("keep-complex-results", _on_module(complex_boundaries.keep_from_folding)),
    _HOIST,
    Pass("expand-functions", _on_module(elementary.expand)),
    Pass("assert-statuses", _on_module(checks.assert_statuses)),
    Pass("convert-masks", _on_module(masks.convert_before_matmuls)),
    Pass("materialize-tables", _on_module(fused_reads.materialize_tables)),
    Pass("materialize-dilated", _on_module(fused_reads.materialize_dilated)),
    Pass("materialize-elements", _on_module(fused_reads.materialize_elements)),
    Pass("materialize-widened", _on_module(fused_reads.materialize_widened)),
    Pass("shield-reductions", _on_module(variadic_reductions.shield_from_transposes)),
    Pass("copy-constant-results", copying.copy_constant_results),
    Pass("copy-before-updates", _on_module(copying.copy_before_updates)),
    Pass("declare-globals", declarations.declare),
    Pass("lower-dynamic", _on_module(dynamic.lower)),
    Pass("outline-kernels", dispatches.outline),
    Pass("flatten-control-flow", _on_module(blocks.flatten_control_flow)),
    Pass("hide-sizes", _on_module(dynamic.folding.hide_sizes)),
    Pass("keep-sizes", _on_module(dynamic.keep_sizes_across_barriers)),
    Pass("cancel-casts", _on_module(simplify.cancel_casts)),
)
PASSES = tuple(dict.fromkeys((*_FOR_ALL, *_TO_PLAN, *_TO_PORTABLE)))


def make_portable(unit: Unit) -> None:
    _apply((*_FOR_ALL, *_TO_PORTABLE), unit)
    with _reporting_bugs("the check of the passes", unit):
        unit.module.operation.verify()


def run(unit: Unit, use_cache: bool = False) -> Callable[[], None] | None:
    """If the cache lacks the plan, returns what adds it. Call that once IREE has accepted it."""
    if use_cache and (snapshot := cache.get(key := snapshots.key(unit))):
        snapshots.restore(unit, snapshot)
        return None
    _apply((*_FOR_ALL, *_TO_PLAN), unit)
    return functools.partial(cache.put, key, snapshots.take(unit)) if use_cache else None


def _apply(steps: Iterable[Pass], unit: Unit) -> None:
    unit.dump("link", unit.module)
    for name, rewrite, applies in steps:
        if applies(unit):
            with unit.timing(name), _reporting_bugs(f"the pass {name}", unit):
                rewrite(unit)
            unit.dump(name, unit.module)
    ops.facts.cache_clear()


def _reporting_bugs(step: str, unit: Unit) -> AbstractContextManager[None]:
    return bugs.reporting(step, lambda: bugs.frames_in(unit.module))


def build(
    link: Callable[[Machine], Unit],
    finish: Callable[[Unit], T],
    machine: Machine,
    is_watched: bool = False,
) -> T:
    """What `finish` compiles from a linked unit, after the passes.

    If we fail to write a kernel, or IREE refuses it, its regions are left to plainer kernels. If
    anything else fails, the whole program is. Passes that are watched always run.
    """
    is_watched = is_watched or settings.folder(DUMP_DIR) is not None
    refused: set[RegionKey] = set()
    refusals: list[str] = []

    def frames() -> list[Frame]:
        """From a new unit, since the passes have used up the module."""
        return bugs.frames_in(link(machine).module)

    with ir.Context() as context, ir.Location.unknown():
        # An error on one of MLIR's threads could wait for the GIL, which the caller holds.
        context.enable_multithreading(False)
        while True:
            start = time.perf_counter()
            with bugs.reporting("the linking of the program", list):
                unit = link(machine)
            unit.refused, unit.seconds["link"] = refused, time.perf_counter() - start
            has_passed = False
            try:
                keep = run(unit, use_cache=not (is_watched or refusals))
                has_passed = True
                with bugs.reporting("the last steps of compiling", frames):
                    built = finish(unit)
                break
            except CompileError as error:
                # A pass that refuses the program would do so on any machine.
                if not has_passed and not isinstance(error, bugs.Bug):
                    raise
                keys = set(_regions_of(error, unit) if len(refusals) < _MOST_REFUSALS else ())
                # No plainer way is left for what was refused before.
                keys = set() if keys & refused else keys
                # Only our matmul reads low-precision weights.
                loses_matmul = not keys or any(k.pattern is patterns.Matmuls for k in keys)
                loses_matmul &= unit.is_for_cpu
                if machine == machine.untuned() or (
                    loses_matmul and unit.weight_dtype != np.float32
                ):
                    raise
                refused |= keys
                machine = machine if keys else machine.untuned()
                refusals.append(" ".join(map(str.strip, str(error).splitlines()[:2])))
    if keep:
        keep()
    if refusals:
        what = "a part of the program" if machine.is_tuned else "the program"
        warnings.warn(
            f"Compiled {what} without tuning, so it may be slow. {refusals[0]}", stacklevel=1
        )
    return built


def _regions_of(error: CompileError, unit: Unit) -> Sequence[RegionKey]:
    """The fused regions that are to blame for an error, if any."""
    if isinstance(error, bugs.Bug):
        return error.regions
    kernel = unit.executables.get(diagnostics.kernel_of(error))
    return kernel.regions if kernel else ()
