"""One row of a table: rivals that do the same work, and how they compare."""

import functools
import itertools
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from page import COMPILING, JAX, OURS, duration, times

import iree.jax as ij

ROUNDS = 7
_TURN_SECONDS = 0.06
# Each rival's threads spin for a while after a call, and would slow the next rival. Those of
# OpenBLAS do for a tenth of a second.
_PAUSE_SECONDS = 0.12

Rival = Callable[[], Any]
T = TypeVar("T")


class Row(NamedTuple):
    """The text under each heading, and the speed-ups and other ratios that the README sums up."""

    cells: dict[str, str]
    ratios: Mapping[str, float] = {}


@dataclass(frozen=True)
class Contest:
    """A peer may enter in several forms, of which its fastest counts.

    All must agree with the first peer, within `tolerance` of each result's largest magnitude, if
    there is one. `compiling` has our CPU seconds and XLA's. `calls` limits the calls of a turn.
    """

    ours: Rival
    peers: Mapping[str, list[Rival]]
    tolerance: float | None = 1e-4
    compiling: tuple[float, float] | None = None
    calls: int | None = None
    rounds: int | None = None

    def row(self) -> Row:
        rivals = {(OURS, 0): self.ours} | {
            (peer, i): form for peer, forms in self.peers.items() for i, form in enumerate(forms)
        }
        outputs = [rival() for rival in rivals.values()]
        for output in outputs if self.tolerance is not None else ():
            assert_agree(output, outputs[1], self.tolerance)
        found, best = in_turns(rivals, self.calls, self.rounds), {}
        for name in sorted(found, key=lambda name: -statistics.median(found[name])):
            best[name[0]] = found[name]
        cells, ratios = {OURS: duration(statistics.median(best[OURS]))}, {}
        for peer in self.peers:
            ratios[peer] = ratio(best[peer], best[OURS])
            cells[f"Over {peer}"] = times(ratios[peer])
        if self.compiling:
            ours, theirs = self.compiling
            cells |= {"Compiling": f"{ours:.1f} s", "XLA's": f"{theirs:.2f} s"}
            ratios[COMPILING] = ours / theirs
        return Row(cells, ratios)


@dataclass(frozen=True)
class Work:
    """A function to export. It takes its `weights` first, if it has any.

    Its `peers` take the same arguments. `examples` replace those at export.
    """

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    weights: Any = None
    peers: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    tolerance: float = 1e-3
    examples: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def model(self) -> Callable[..., Any]:
        first = () if self.weights is None else (self.weights,)
        return lambda *arguments: self.function(*first, *arguments)

    def export(self, **options: Any) -> ij.Artifact:
        return ij.export(self.model, *self.examples or self.arguments, **self.options, **options)

    def contest(self) -> Contest:
        """Every rival takes and returns NumPy arrays."""
        given = self.arguments if self.weights is None else (self.weights, *self.arguments)
        jitted, theirs = compiled(lambda: jax.jit(self.function).lower(*given).compile())
        module, ours = compiled(lambda: self.export().load())
        peers = {JAX: [lambda: jax.device_get(jitted(*given))]}
        if self.weights is not None:
            with_constants = jax.jit(self.model)
            peers[JAX].append(lambda: jax.device_get(with_constants(*self.arguments)))
        peers |= {name: [functools.partial(f, *self.arguments)] for name, f in self.peers.items()}
        call = functools.partial(module, *self.arguments)
        return Contest(call, peers, self.tolerance, (ours, theirs))

    def row(self) -> Row:
        return self.contest().row()


class Table:
    """Named rows. Each is a function that returns a `Row`, or a `Contest` or `Work` to measure."""

    def __init__(self) -> None:
        self.rows: dict[str, Callable[[], Row]] = {}

    def add(self, name: str, make: Callable[..., Any], *arguments: Any, x64: bool = False) -> None:
        def measure() -> Row:
            with jax.enable_x64(x64):
                made = make(*arguments)
                return made if isinstance(made, Row) else made.row()

        self.rows[name] = measure

    def row(self, name: str, x64: bool = False) -> Callable[[T], T]:
        def register(make: Any) -> Any:
            self.add(name, make, x64=x64)
            return make

        return register


def start(scratch: str) -> None:
    """Keeps a table's files in one folder, and has both compilers import all that they need."""
    tempfile.tempdir = os.environ["IREE_JAX_CACHE_DIR"] = scratch
    Work(lambda x: x + 1, (normal(2),)).contest()


def new_folder() -> Path:
    return Path(tempfile.mkdtemp())


def compiled(compile_: Callable[[], T]) -> tuple[T, float]:
    """What it returns, and the CPU seconds that it takes with empty caches."""
    jax.clear_caches()
    os.environ["IREE_JAX_CACHE_DIR"] = str(new_folder())
    before = _cpu_seconds()
    return compile_(), _cpu_seconds() - before


def in_turns(
    rivals: Mapping[T, Rival], calls: int | None = None, rounds: int | None = None
) -> dict[T, list[float]]:
    """Each rival's median seconds in each round. A busy moment falls on all of them alike."""
    found: dict[T, list[float]] = {name: [] for name in rivals}
    for _ in range(min(rounds or ROUNDS, ROUNDS)):
        for name, rival in rivals.items():
            time.sleep(_PAUSE_SECONDS)
            turn, end = [], time.perf_counter() + _TURN_SECONDS
            while (start := time.perf_counter()) < end and len(turn) != calls:
                rival()
                turn.append(time.perf_counter() - start)
            found[name].append(statistics.median_low(turn))
    return found


def ratio(numerators: list[float], denominators: list[float]) -> float:
    """The median over the rounds of one rival's time over another's."""
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def assert_agree(actual: Any, expected: Any, tolerance: float) -> None:
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        ours, theirs = np.asarray(ours, complex), np.asarray(theirs, complex)
        limit = tolerance * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit, equal_nan=False)


def normal(*shape: int, dtype: Any = np.float32, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape)
    is_complex = np.dtype(dtype).kind == "c"
    return (x + 1j * rng.standard_normal(shape) if is_complex else x).astype(dtype)


def integers(stop: int, *shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, stop, shape, np.int32)


def weights_for(model: Any, x: np.ndarray) -> Any:
    """Random weights for a Flax model, among which no compiler finds a zero or a scale of one."""
    seeds = itertools.count()

    def draw(path: Any, type_: Any) -> np.ndarray:
        noise, role = normal(*type_.shape, seed=next(seeds)), path[-1].key
        if role == "kernel":
            return noise / math.sqrt(math.prod(type_.shape[:-1]))
        return noise / 20 + (role in ("scale", "var"))

    return jax.tree.map_with_path(draw, jax.eval_shape(model.init, jax.random.key(0), x))


def _cpu_seconds() -> float:
    """Of this process, and of the compilers that it has run."""
    return time.process_time() + sum(os.times()[2:4])
