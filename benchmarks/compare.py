"""This project against jax.jit and ONNX Runtime. Run it on an idle machine."""

import argparse
import functools
import logging
import statistics
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

import contest
import flax_contests
import machine
import numerics
import report
import timing
import workloads
from contest import JAX, Contest, Result
from gpt2_contests import Gpt2Contests

PAGE = Path(__file__).parents[1] / "docs/performance.md"
_START, _END = "<!-- make bench -->\n", "<!-- end -->\n"
_CAP = 2


def contests(gpt2: Callable[[], Gpt2Contests]) -> dict[str, Callable[[], Contest]]:
    return (
        {
            "GPT-2 decode": lambda: gpt2().decode(1),
            "GPT-2 decode, float16 weights": lambda: gpt2().decode(1, "float16"),
            "GPT-2 decode, int8 weights": lambda: gpt2().decode(1, "int8"),
            "GPT-2 decode, batch 4": lambda: gpt2().decode(4),
            "GPT-2 prefill, 64 tokens": lambda: gpt2().prefill(),
            "GPT-2, new process to first token": lambda: gpt2().cold_start(),
            "MLP training step": flax_contests.training,
        }
        | {
            name: functools.partial(flax_contests.inference, make, tries_onnx=False)
            for name, make in numerics.NUMERICS.items()
        }
        | {
            name: functools.partial(flax_contests.inference, make)
            for name, make in workloads.INFERENCE.items()
        }
    )


def summary(results: dict[str, Result], gpt2: Gpt2Contests) -> Iterator[str]:
    capped = [min(results[name].speedups[JAX], _CAP) for name in workloads.INFERENCE]
    yield (
        f"- The last {len(capped)} rows, each capped at {_CAP}x, have a geometric mean of "
        f"{statistics.geometric_mean(capped):.2f}x over `{JAX}`."
    )
    yield (
        f"- With int8 weights, GPT-2's top token is that of float32 at {gpt2.int8_agreement():.1%} "
        "of 1,000 positions."
    )
    peaks = (f"{gpt2.peak_megabytes(d):.0f} MB in {d}" for d in ("float32", "float16", "int8"))
    yield f"- `iree-jax gpt2 generate` peaks at {', '.join(peaks)}."
    yield (
        f"- Run on {machine.processor()}, {timing.setting()}, ONNX Runtime "
        f"{version('onnxruntime')}.\n  BLAS reads {machine.gigabytes_per_second():.0f} GB/s there, "
        f"and its sgemm reaches {machine.sgemm_gigaflops():.0f} GFLOP/s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", metavar="TEXT", help="run the rows whose names contain this")
    choice.add_argument("--write-docs", action="store_true", help=f"update {PAGE.name}'s figures")
    arguments = parser.parse_args()
    # jax2onnx reports every step.
    logging.disable(logging.INFO)

    results, lines = {}, []

    def show(line: str) -> None:
        print(line, flush=True)
        lines.append(line)

    with tempfile.TemporaryDirectory() as scratch:
        gpt2 = functools.cache(lambda: Gpt2Contests(Path(scratch)))
        show(report.HEADER)
        for name, prepare in contests(gpt2).items():
            if (arguments.only or "") in name:
                results[name] = contest.hold(prepare())
                show(report.row(name, results[name]))
        if not arguments.only:
            show("\n".join(["", *summary(results, gpt2())]))
    if arguments.write_docs:
        before, _, rest = PAGE.read_text().partition(_START)
        PAGE.write_text(before + _START + "\n".join(lines) + "\n" + rest[rest.index(_END) :])
        report.draw(results, PAGE.with_suffix(".svg"))


if __name__ == "__main__":
    main()
