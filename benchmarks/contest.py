"""One row of the benchmark: rivals that do the same work, and how they compare."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import timing

OURS, JAX, ONNX = "iree-jax", "jax.jit", "ONNX Runtime"
_TURN_SECONDS = 0.05

Rival = Callable[[], Any]


@dataclass(frozen=True)
class Contest:
    """A peer may enter in several forms, of which its fastest counts. Each call gives an array.

    `tolerance` is the largest difference from JAX's result, over that result's largest magnitude.
    Without a number of `calls` for each turn, there are enough to time.
    """

    ours: Rival
    peers: Mapping[str, list[Rival]]
    tolerance: float = 1e-4
    calls: int | None = None
    rounds: int = 25


@dataclass(frozen=True)
class Result:
    """`speedups` has our speed over each peer's."""

    seconds: dict[str, float]
    speedups: dict[str, float]


def hold(contest: Contest) -> Result:
    rivals = {OURS: contest.ours} | {
        f"{peer} {index}": form
        for peer, forms in contest.peers.items()
        for index, form in enumerate(forms)
    }
    _check({name: rival() for name, rival in rivals.items()}, contest.tolerance)
    calls = contest.calls or max(3, round(_TURN_SECONDS / timing.seconds(contest.ours)))
    found = timing.interleaved(rivals, contest.rounds, calls)
    times = {
        side: min((found[name] for name in found if name.startswith(side)), key=statistics.median)
        for side in (OURS, *contest.peers)
    }
    return Result(
        {side: statistics.median(seconds) for side, seconds in times.items()},
        {peer: timing.ratio(times[peer], times[OURS]) for peer in contest.peers},
    )


def _check(outputs: Mapping[str, Any], tolerance: float) -> None:
    expected = outputs[f"{JAX} 0"]
    for name, output in outputs.items():
        limit = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(output, expected, rtol=0, atol=limit, err_msg=name)
