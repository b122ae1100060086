"""Results as a Markdown table and as a chart."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib as mpl
import numpy as np
from contest import JAX, ONNX, OURS, Result
from matplotlib.figure import Figure

HEADER = f"""| Work | {OURS} | `{JAX}` | Speed-up | {ONNX} | Speed-up |
|---|--:|--:|--:|--:|--:|"""
_COLORS = {JAX: "#1f6fb2", ONNX: "#e08a1e"}


def row(name: str, result: Result) -> str:
    cells = [name, _duration(result.seconds[OURS])]
    for peer in (JAX, ONNX):
        has_run = peer in result.speedups
        cells += (
            [_duration(result.seconds[peer]), _times(result.speedups[peer])] if has_run else "--"
        )
    return f"| {' | '.join(cells)} |"


def draw(results: Mapping[str, Result], path: Path) -> None:
    figure = Figure((8, 0.45 * len(results) + 1), layout="constrained")
    axes = figure.add_subplot()
    for shift, (peer, color) in zip((-0.2, 0.2), _COLORS.items(), strict=True):
        found = {i: r.speedups[peer] for i, r in enumerate(results.values()) if peer in r.speedups}
        places, speedups = np.array(list(found.items())).T
        bars = axes.barh(places + shift, speedups - 1, 0.4, 1, color=color, label=f"over {peer}")
        axes.bar_label(bars, list(map(_times, speedups)), padding=2, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.margins(x=0.1, y=0.01)
    axes.use_sticky_edges = False
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(results)), list(results))
    axes.invert_yaxis()
    axes.set_xlabel(f"Speed-up of {OURS}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))


def _duration(seconds: float) -> str:
    scale, unit = next(x for x in ((1, "s"), (1e3, "ms"), (1e6, "µs")) if seconds * x[0] >= 0.9995)
    return f"{seconds * scale:.3g} {unit}"


def _times(speedup: float) -> str:
    return f"{speedup:.2f}x" if speedup < 10 else f"{speedup:.0f}x"
