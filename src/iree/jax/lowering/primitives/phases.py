"""Splits a convolution with a dilated input by phase, so that no inserted zero is multiplied.

Transposed convolutions have such an input, and so does the gradient of a strided one. The outputs
that lie a period apart, a phase, meet elements of the input with the same few taps of the kernel.
So each phase is a plain convolution, and the phases are interleaved afterwards.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from iree.jax.compiler import choices
from iree.jax.lowering.primitives.registry import at_most
from iree.jax.lowering.primitives.sliding import sliding_windows

# Takes an input and a kernel with channels last, the strides, and the kernel's dilations.
Plain = Callable[[Array, Array, Sequence[int], Sequence[int]], Array]


@dataclass(frozen=True)
class Axis:
    """A spatial axis of a convolution. The input's elements lie `spacing` apart."""

    size: Any
    window: Any
    low: Any
    high: Any
    stride: int
    dilation: int
    spacing: int

    @property
    def outputs(self) -> Any:
        padded = self.low + (self.size - 1) * self.spacing + 1 + self.high
        return (padded - (self.window - 1) * self.dilation - 1) // self.stride + 1

    @property
    def period(self) -> int:
        return self.spacing // math.gcd(self.spacing, self.stride)

    @property
    def tap_step(self) -> int:
        """How far apart the taps of a phase lie in the kernel."""
        return self.spacing // math.gcd(self.spacing, self.dilation)


class _Run(NamedTuple):
    """Adjacent phases that read the same windows, so that they can be channels of one convolution.

    The first window begins at the element `start`. Each phase has `taps` taps, which lie one place
    before those of the phase before it. Those of the last phase begin at `first_tap`.
    """

    start: int
    taps: int
    first_tap: int
    phases: int
    windows: Any


class _Split(NamedTuple):
    """The runs of an axis, whose output has been given `shift` more places at its start."""

    axis: Axis
    runs: list[_Run]
    shift: int = 0

    @property
    def stride(self) -> int:
        return self.axis.stride * self.axis.period // self.axis.spacing

    @property
    def dilation(self) -> int:
        return self.axis.dilation * self.axis.tap_step // self.axis.spacing

    def end(self, run: _Run) -> Any:
        """The element after the last one that a run reads."""
        return run.start + (run.windows - 1) * self.stride + (run.taps - 1) * self.dilation + 1


def convolve(plain: Plain, x: Array, kernel: Array, axes: Sequence[Axis], groups: int) -> Array:
    """The convolution of `x` and `kernel`, whose channels are last, made of plain ones."""
    splits = _choose(axes, groups)
    pads = [(axis.low, axis.high, axis.spacing - 1) for axis in axes]
    strides, dilations = [x.stride for x in axes], [x.dilation for x in axes]
    for number, split in splits.items():
        pads[number], strides[number], dilations[number] = _pad(split), split.stride, split.dilation
    x = lax.pad(x, x.dtype.type(0), [(0, 0, 0), *pads, (0, 0, 0)])
    if not splits:
        return plain(x, kernel, strides, dilations)
    rank = x.ndim

    def by_phase(x: Array, kernel: Array, remaining: Sequence[int]) -> Array:
        """The last axes of the kernel and of the result are the groups, phases and outputs."""
        if not remaining:
            y = plain(x, lax.collapse(kernel, rank - 1), strides, dilations)
            return y.reshape(*y.shape[:-1], *kernel.shape[rank - 1 :])
        number, *rest = remaining
        split, first = splits[number], -pads[number][0]
        parts = {
            run: by_phase(
                lax.slice_in_dim(x, run.start - first, split.end(run) - first, axis=number + 1),
                _taps(kernel, number, split.axis.tap_step, run),
                rest,
            )
            for run in split.runs
            if run.taps
        }
        return _joined(parts, split.runs, number + 1, kernel.ndim - 1)

    grouped = kernel.reshape(*kernel.shape[:-1], groups, kernel.shape[-1] // groups)
    return _interleaved(by_phase(x, grouped, list(splits)), splits, rank)


def _choose(axes: Sequence[Axis], groups: int) -> dict[int, _Split]:
    """How to split each axis. One whose taps are not known until a call keeps its zeros."""
    # Phases as channels would keep a depthwise convolution's vectors from running across groups.
    stacks = groups == 1 or math.prod(x.period for x in axes) > choices.MOST_PHASES_APART
    splits, count = {}, 1
    for number, axis in enumerate(axes):
        is_known = not any(map(jax.export.is_symbolic_dim, (axis.window, axis.low, axis.spacing)))
        if not (is_known and axis.spacing > 1 and at_most(1, axis.outputs)):
            continue
        split = _Split(axis, _runs(axis, stacks))
        if axis.stride == 1 and not _is_short(axis):
            # A run ends where the windows move on, unless the period ends there too.
            shift = split.runs[-1].phases % axis.period
            shifted = _runs(dataclasses.replace(axis, low=axis.low + shift), stacks)
            split = _Split(axis, shifted, shift) if len(shifted) < len(split.runs) else split
        if 0 < (more := count * sum(run.taps > 0 for run in split.runs)) <= choices.MOST_PHASE_RUNS:
            splits[number], count = split, more
    return splits


def _is_short(axis: Axis) -> bool:
    return at_most(axis.outputs, choices.FEW_PERIODS * axis.period)


def _runs(axis: Axis, stacks: bool) -> list[_Run]:
    runs: list[_Run] = []
    for phase in range(axis.period):
        # With many windows, all runs have as many, which saves padding their results.
        windows = (axis.outputs - 1 - (phase if _is_short(axis) else 0)) // axis.period + 1
        if at_most(windows, 0):
            break
        first = phase * axis.stride - axis.low
        taps = range(min(axis.tap_step, axis.window))
        tap = next((n for n in taps if not (first + n * axis.dilation) % axis.spacing), None)
        if tap is None:
            run = _Run(0, 0, 0, 1, windows)
        else:
            start = (first + tap * axis.dilation) // axis.spacing
            run = _Run(start, len(range(tap, axis.window, axis.tap_step)), tap, 1, windows)
        continues = runs and (runs[-1].start, runs[-1].taps) == (run.start, run.taps)
        if continues and (tap is None or (stacks and tap == runs[-1].first_tap - 1)):
            runs[-1] = runs[-1]._replace(first_tap=run.first_tap, phases=runs[-1].phases + 1)
        else:
            runs.append(run)
    return runs


def _pad(split: _Split) -> tuple[int, Any, int]:
    """The padding after which the input has just the elements that the runs read."""
    first, *others = (run for run in split.runs if run.taps)
    start, end = first.start, split.end(first)
    for run in others:
        start, end = min(start, run.start), jax.core.max_dim(end, split.end(run))
    return -start, end - split.axis.size, 0


def _taps(kernel: Array, axis: int, step: int, run: _Run) -> Array:
    """The taps of a run, with a new axis for its phases before the last one."""
    end = run.first_tap + (run.taps - 1) * step + run.phases
    if run.phases == 1:
        return lax.slice_in_dim(kernel, run.first_tap, end, step, axis)[..., None, :]
    reached = lax.slice_in_dim(kernel, run.first_tap, end, axis=axis)
    return jnp.flip(sliding_windows(reached, [axis], [run.phases], [step], [1]), -1).swapaxes(
        -1, -2
    )


def _joined(parts: dict[_Run, Array], runs: Sequence[_Run], windows: int, phases: int) -> Array:
    """Joins the results of the runs, which have those two axes. A run without taps gives zeros."""
    model, joined = next(iter(parts.values())), []
    for run in runs:
        shape = list(model.shape)
        shape[windows], shape[phases] = runs[0].windows, run.phases
        if run.taps:
            pads = [(0, a - b, 0) for a, b in zip(shape, parts[run].shape, strict=True)]
            joined.append(lax.pad(parts[run], model.dtype.type(0), pads))
        else:
            joined.append(jnp.zeros(shape, model.dtype))
    return lax.concatenate(joined, phases)


def _interleaved(y: Array, splits: dict[int, _Split], rank: int) -> Array:
    """Merges each axis of phases into its axis of windows, and drops the surplus outputs."""
    phases = {number + 1: rank + i for i, number in enumerate(splits)}
    merged = [[axis, phases[axis]] if axis in phases else [axis] for axis in range(rank - 1)]
    merged.append([rank - 1, y.ndim - 1])
    shape = [math.prod(y.shape[axis] for axis in axes) for axes in merged]
    y = y.transpose([axis for axes in merged for axis in axes]).reshape(shape)
    for number, (axis, _, shift) in splits.items():
        y = lax.slice_in_dim(y, shift, shift + axis.outputs, axis=number + 1)
    return y
