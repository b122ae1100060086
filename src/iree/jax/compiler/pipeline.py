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
    blocks,
    channels_last,
    complex_boundaries,
    complex_parts,
    convolutions,
    dead_code,
    deferred_sums,
    dispatches,
    dynamic,
    elementary,
    empty_operands,
    fused_reads,
    hoisting,
    long_sums,
    masks,
    residuals,
    reverses,
    shaders,
    simplify,
    unset_stacks,
    unsupported,
    variadic_reductions,
    view_chains,
)
from iree.jax.compiler.graph.dynamic import naming
from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.locations import Frame
from iree.jax.compiler.kernels import variants
from iree.jax.compiler.link import checks, declarations, imports, stops, subroutines, waits
from iree.jax.compiler.link.linker import add_manifest
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.memory import destinations, fences, fills, lifetimes, ownership
from iree.jax.compiler.planner import planning
from iree.jax.compiler.repairs import (
    arenas,
    doubles,
    negated_sums,
    operandless,
    spirv,
    vmvx,
)
from iree.jax.compiler.templates import fft_kernel, long_matmuls, sort_kernel
from iree.jax.compiler.toolchain import cache, diagnostics, driver
from iree.jax.compiler.toolchain.driver import Compiled, Repair
from iree.jax.compiler.unit import DUMP_DIR, RegionKey, Unit
from iree.jax.compiler.vm.module import compile_plan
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


def _is_on_cpu(unit: Unit) -> object:
    return unit.machine and unit.machine.tiles


def _is_tuned(unit: Unit) -> object:
    return unit.machine and unit.machine.is_tuned


def _has_workers(unit: Unit) -> object:
    return unit.machine and unit.machine.platform.driver == "local-task"


def _runs_shaders(unit: Unit) -> object:
    return unit.machine and unit.machine.runs_shaders


_FOR_ALL = (
    Pass("inline-subroutines", _on_module(subroutines.inline_all), lambda x: not _is_on_cpu(x)),
    Pass("choose-variants", lambda unit: variants.choose(unit.module, unit.machine)),
    Pass("read-kernels", lambda unit: unit.kernels.read(unit.module)),
    Pass("merge-weights", declarations.merge_equal, _is_on_cpu),
    Pass("simplify", _on_module(simplify.simplify)),
    Pass("read-functions", _on_module(elementary.read_calls)),
    Pass("choose-sums", long_sums.choose),
    Pass("lower-checks", _on_module(checks.lower)),
    Pass("refuse-unsupported", _on_module(unsupported.refuse)),
    Pass("share-donated", destinations.share_donated, lambda x: x.donated and not _is_on_cpu(x)),
    Pass("split-complex", _on_module(complex_parts.split)),
    Pass("name-sizes", _on_module(naming.name_sizes), _is_on_cpu),
    Pass("read-complex-as-pairs", _on_module(complex_boundaries.read_as_pairs), _is_on_cpu),
    Pass("multiply-masks", masks.multiply_as_xla_does),
    Pass("sink-transposes", _on_module(channels_last.sink_transposes), _is_on_cpu),
    Pass("convert-convolutions", convolutions.convert),
    Pass("schedule-ffts", fft_kernel.schedule),
)
# On a CPU, everything becomes a kernel of ours, and then a step of a plan.
_FOR_CPUS = (
    Pass("remove-empty-operands", _on_module(empty_operands.remove)),
    Pass("simplify-algebra", algebra.simplify),
    Pass("remove-dead-code", _on_module(dead_code.remove)),
    Pass("schedule-sorts", sort_kernel.schedule),
    Pass("mark-batched-loops", _on_module(batched_loops.mark)),
    Pass("cut-view-chains", _on_module(view_chains.cut)),
    Pass("hoist-invariants", _on_module(hoisting.hoist_invariants), _is_tuned),
    Pass("drop-residuals", _on_module(residuals.drop), _is_tuned),
    Pass("defer-sums", _on_module(deferred_sums.defer), _is_tuned),
    Pass("fuse-attention", _fuse(attention.Attention), _is_tuned),
    Pass("fuse-chains", _fuse(Chains), _is_tuned),
    Pass("split-long-matmuls", long_matmuls.split, _is_tuned),
    Pass("fuse-matmuls", _fuse(patterns.Matmuls), _is_tuned),
    Pass("hoist-packing", _on_module(hoisting.hoist_invariants), _is_tuned),
    _HOIST := Pass("hoist-constants", hoisting.hoist_constants),
    Pass("leave-stacks-unset", unset_stacks.leave, _is_tuned),
    Pass("lower-to-loops", passes.lower),
    Pass("narrow-updates", passes.narrow_updates, passes.may_fuse),
    Pass("choose-storage", passes.choose_storage, passes.may_fuse),
    Pass("merge-nests", passes.merge_nests, passes.may_fuse),
    Pass("group-launches", passes.group_launches),
    Pass("write-kernels", passes.write_kernels),
    _DROP := Pass("drop-unused-weights", declarations.drop_unused, lambda unit: unit.machine),
    Pass("plan", planning.make),
    Pass("choose-threading", planning.choose_threading, _has_workers),
)
# Elsewhere IREE generates the kernels and plans the memory, from forms that it gets right.
_FOR_OTHERS = (
    Pass("expand-reverses", _on_module(reverses.expand)),
    Pass("keep-complex-results", _on_module(complex_boundaries.keep_from_folding)),
    _HOIST,
    _DROP,
    Pass("expand-functions", _on_module(elementary.expand)),
    Pass("assert-statuses", _on_module(checks.assert_statuses)),
    Pass("simplify-shader-matmuls", _on_module(shaders.simplify_matmuls), _runs_shaders),
    Pass("end-shaders-at-reductions", _on_module(shaders.end_at_reductions), _runs_shaders),
    Pass("convert-masks", _on_module(masks.convert_before_matmuls)),
    Pass("materialize-tables", _on_module(fused_reads.materialize_tables)),
    Pass("materialize-dilated", _on_module(fused_reads.materialize_dilated)),
    Pass("materialize-elements", _on_module(fused_reads.materialize_elements)),
    Pass("materialize-widened", _on_module(fused_reads.materialize_widened)),
    Pass("shield-reductions", _on_module(variadic_reductions.shield_from_transposes)),
    # Memory.
    Pass("copy-constant-results", lifetimes.copy_constant_results),
    Pass("separate-fills", _on_module(fills.separate)),
    Pass("guard-updates", ownership.guard_updates),
    Pass("declare-globals", declarations.declare),
    # From StableHLO to IREE's own dialects.
    Pass("lower-dynamic", _on_module(dynamic.lower)),
    Pass("outline-kernels", dispatches.outline),
    Pass("await-stores", _on_module(waits.await_stores), lambda unit: unit.machine),
    Pass("add-stops", stops.add, lambda unit: unit.machine),
    Pass("flatten-control-flow", _on_module(blocks.flatten_control_flow)),
    Pass("hide-sizes", _on_module(dynamic.folding.hide_sizes)),
    Pass("keep-sizes", _on_module(dynamic.keep_sizes_across_barriers)),
    Pass("lower-fences", _on_module(fences.lower)),
    Pass("cancel-casts", _on_module(simplify.cancel_casts)),
    Pass("declare-imports", _on_module(imports.declare)),
    Pass("add-destinations", destinations.add, lambda unit: unit.has_destinations),
)
# It comes after the cache, whose key does not cover the large weights.
_PLACE_WEIGHTS = Pass("place-weights", declarations.place_weights, lambda unit: not unit.plan)
PASSES = tuple(dict.fromkeys((*_FOR_ALL, *_FOR_CPUS, *_FOR_OTHERS, _PLACE_WEIGHTS)))


def repairs(unit: Unit) -> list[Repair]:
    """The passes that follow, on IREE's own IR after the phase that each names."""
    machine = unit.machine
    assert machine
    is_vmvx = machine.platform.name == "vmvx"
    needs_doubles = machine.lacks_doubles and doubles.are_computed(unit.module)
    listed = (
        (True, Repair.of("flow", "add-operands", operandless.add_operands)),
        (True, Repair("flow", "pack-arenas", arenas.pack_if_needed)),
        (True, Repair.of("flow", "restore-sums", negated_sums.restore)),
        (is_vmvx, Repair.of("executable-sources", "repair-vmvx", vmvx.repair)),
        (machine.runs_shaders, Repair.of("executable-sources", "repair-spirv", spirv.repair)),
        (needs_doubles, Repair.of("executable-sources", "claim-doubles", doubles.claim)),
        (needs_doubles, Repair.of("executable-targets", "emulate-doubles", doubles.emulate)),
        (
            machine.runs_shaders,
            Repair.of("executable-targets", "forbid-fast-math", spirv.forbid_fast_math),
        ),
    )
    return [repair for applies, repair in listed if applies]


def compile_module(unit: Unit, manifest_text: str = "") -> Compiled:
    """The IREE module of a unit that has been through the passes."""
    if unit.plan:
        return compile_plan(unit, manifest_text)
    if manifest_text:
        add_manifest(unit.module, manifest_text)
    return driver.compile_module(unit, repairs(unit))


def run(unit: Unit, use_cache: bool = False) -> Callable[[], None] | None:
    """If the cache lacks the outcome, returns what adds it. Call that once IREE has accepted it."""
    cached = *_FOR_ALL, *(_FOR_CPUS if _is_on_cpu(unit) else _FOR_OTHERS)
    unit.dump("link", unit.module)
    keep = None
    if not use_cache:
        _apply(cached, unit)
    elif snapshot := cache.get(key := snapshots.key(unit)):
        snapshots.restore(unit, snapshot)
    else:
        _apply(cached, unit)
        keep = functools.partial(cache.put, key, snapshots.take(unit))
    _apply([_PLACE_WEIGHTS], unit)
    if not unit.plan:
        with _reporting_bugs("the check of the passes", unit):
            unit.module.operation.verify()
    ops.facts.cache_clear()
    return keep


def _apply(steps: Iterable[Pass], unit: Unit) -> None:
    for name, rewrite, applies in steps:
        if applies(unit):
            with unit.timing(name), _reporting_bugs(f"the pass {name}", unit):
                rewrite(unit)
            unit.dump(name, unit.module)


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
        """From a new unit, since IREE is given numbers in place of locations."""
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
