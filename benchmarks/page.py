"""Keeps the measured rows, and writes them into docs/performance.md and the README."""

import json
import re
import statistics
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RESULTS, PAGE, README = "benchmarks/results.json", "docs/performance.md", "README.md"
CHART = "docs/performance.svg"
# Each is the name of a module, whose `TABLE` has the rows.
TABLES = (
    *("networks", "science", "training", "libraries", "dense"),
    *("language", "quantizing", "deployment", "c_libraries", "callbacks", "backend"),
)
OURS, JAX, ONNX, LAPACK = "iree-jax", "`jax.jit`", "ONNX Runtime", "BLAS or LAPACK"
# Among a row's ratios, the one that is no speed-up. Among its cells, the one for an error.
COMPILING, FAILURE = "compiling", "Fails with"

_KINDS = {
    "networks": "networks",
    "science": "scientific programs",
    "training": "training steps",
    "libraries": "solvers and simulations",
}
_CAP, _MOST_LOSSES = 3, 6
_LAST_COLUMNS = "Compiling", "XLA's", FAILURE

# By name, each row's "cells", "ratios" and "software".
Rows = Mapping[str, Any]


@dataclass
class Results:
    processor: str
    tables: dict[str, Rows]

    @classmethod
    def read(cls, processor: str, root: Path = ROOT) -> "Results":
        """What has been measured before, unless that was on another processor."""
        stored = cls(**json.loads((root / RESULTS).read_text()))
        return stored if stored.processor == processor else cls(processor, {})

    def update(self, table: str, rows: Rows) -> None:
        """A row that is None keeps its earlier figures."""
        earlier = self.tables.get(table, {})
        self.tables[table] = {
            name: kept for name, row in rows.items() if (kept := row or earlier.get(name))
        }

    def ratios(self, table: str, key: str) -> dict[str, float]:
        rows = self.tables.get(table, {}).items()
        return {name: row["ratios"][key] for name, row in rows if key in row["ratios"]}


def write(results: Results, root: Path = ROOT) -> None:
    (root / RESULTS).write_text(json.dumps(asdict(results), indent=1, ensure_ascii=False) + "\n")
    for name in PAGE, README:
        (root / name).write_text(filled((root / name).read_text(), results))
    (root / CHART).unlink(missing_ok=True)
    if results.tables.get("networks"):
        _draw(results, root / CHART)


def filled(text: str, results: Results) -> str:
    """The text with what belongs between each `<!-- bench: NAME -->` and `<!-- end -->`."""

    def part(found: re.Match[str]) -> str:
        if found[1] in TABLES:
            new = _table(found[1], results.tables.get(found[1], {}))
        else:
            sentences = {"machine": _machine, "summary": _summary}[found[1]](results)
            new = textwrap.fill(" ".join(sentences), 100, break_on_hyphens=False)
        return f"<!-- bench: {found[1]} -->\n{new}\n<!-- end -->"

    return re.sub(r"(?s)<!-- bench: (\w+) -->.*?<!-- end -->", part, text)


def duration(seconds: float) -> str:
    units = (1, "s"), (1e3, "ms"), (1e6, "µs")
    scale, unit = next((x for x in units if seconds * x[0] >= 0.9995), units[-1])
    return f"{seconds * scale:.3g} {unit}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"


def _table(name: str, rows: Rows) -> str:
    if not rows:
        return f"This has not been measured on this CPU. Run `make bench TABLES={name}`."
    columns = dict.fromkeys(column for row in rows.values() for column in row["cells"])
    ordered = sorted(columns, key=_LAST_COLUMNS.__contains__)
    lines = [["Work", *ordered], ["---", *["--:"] * len(ordered)]]
    lines += ([work, *(row["cells"].get(x, "") for x in ordered)] for work, row in rows.items())
    chart = f"![The speed-ups of the table below]({Path(CHART).name})\n\n" * (name == "networks")
    return chart + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _machine(results: Results) -> Iterator[str]:
    used = {row["software"] for rows in results.tables.values() for row in rows.values()}
    yield f"Every table is from {results.processor}."
    yield from (f"Rows were measured with {software}." for software in sorted(used))


def _summary(results: Results) -> Iterator[str]:
    yield f"These figures are from {results.processor}."
    means = [
        f"{_mean([min(x, _CAP) for x in found.values()])} for {len(found)} {kind}"
        for table, kind in _KINDS.items()
        if (found := results.ratios(table, JAX))
    ]
    if means:
        yield f"The geometric mean of the speed-ups over {JAX}, each capped at {_CAP}x, is"
        yield f"{_listed(means)}."
        yield from _losses(results)
    gpt2 = [results.ratios("networks", JAX).get(f"GPT-2 decode{x}") for x in ("", ", int8 weights")]
    if all(gpt2):
        yield f"GPT-2 decodes at {times(gpt2[0])} its speed under {JAX}, and at {times(gpt2[1])}"
        yield "with int8 weights."
    if compiling := [x for table in _KINDS for x in results.ratios(table, COMPILING).values()]:
        yield f"Compiling takes {_mean(compiling)} the time of XLA, in the geometric mean."
    if shares := results.ratios("dense", LAPACK):
        yield f"Matmuls and decompositions run at {_range(shares)} the speed of {LAPACK}."
    if decoding := results.ratios("language", "decode"):
        yield f"SmolLM2 in 4 and 8 bits decodes at {_range(decoding)} the speed of llama.cpp, and"
        yield f"reads a prompt at {_range(results.ratios('language', 'prefill'))}."
    rows = [item for table in results.tables.values() for item in table.items()]
    if failed := [f'"{name}"' for name, row in rows if FAILURE in row["cells"]]:
        yield f"These fail: {_listed(failed)}."


def _losses(results: Results) -> Iterator[str]:
    rows = [item for table in _KINDS for item in results.tables.get(table, {}).items()]
    worst = (
        min((ratio, name, peer) for peer, ratio in row["ratios"].items() if peer != COMPILING)
        for name, row in rows
        if row["ratios"]
    )
    losses = sorted(x for x in worst if round(x[0], 2) < 1)
    if not losses:
        yield "None of them is slower than its fastest peer."
        return
    named = [f'"{name}" ({times(ratio)} of {peer})' for ratio, name, peer in losses[:_MOST_LOSSES]]
    yield f"A peer is faster for {len(losses)} of the {len(rows)}"
    yield f"programs{', most of all for' if losses[_MOST_LOSSES:] else ':'} {_listed(named)}."


def _mean(ratios: list[float]) -> str:
    return times(statistics.geometric_mean(ratios))


def _range(ratios: Mapping[str, float]) -> str:
    return " to ".join(dict.fromkeys(times(pick(ratios.values())) for pick in (min, max)))


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))


def _draw(results: Results, path: Path) -> None:
    # Only now, since the tests check the pages without it.
    import matplotlib as mpl
    from matplotlib.figure import Figure

    names = list(results.tables["networks"])
    figure = Figure((8, 0.45 * len(names) + 1), layout="constrained")
    axes = figure.add_subplot()
    for shift, peer, color in (-0.2, JAX, "#1f6fb2"), (0.2, ONNX, "#e08a1e"):
        found, label = results.ratios("networks", peer), f"over {peer.strip('`')}"
        places, lengths = [names.index(x) + shift for x in found], [x - 1 for x in found.values()]
        bars = axes.barh(places, lengths, 0.4, 1, color=color, label=label)
        axes.bar_label(bars, list(map(times, found.values())), padding=2, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.margins(x=0.1, y=0.01)
    axes.use_sticky_edges = False
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel(f"Speed-up of {OURS}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
