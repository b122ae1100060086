"""A portable x86 module beside one for this CPU, and two threads that call one module."""

import argparse
import functools
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import flax_contests
import machine
import numerics
import timing
import workloads
from contest import Rival
from gpt2_contests import Gpt2Contests

import iree.jax as ij

_TARGETS = "host", "x86_64-linux"
_ROUNDS, _TURN_SECONDS = 15, 0.04


def inference(
    make: Callable[[], workloads.Inference], target: str, threads: int | None = None
) -> Rival:
    work = make()
    artifact = ij.export(functools.partial(work.apply, work.weights), work.x, target=target)
    return functools.partial(artifact.load(threads=threads), work.x)


def works(scratch: Path) -> Iterator[tuple[str, Callable[[str], Rival]]]:
    gpt2 = functools.cache(lambda target: Gpt2Contests(scratch / target, target))
    for dtype in ("float32", "float16", "int8"):
        yield f"GPT-2 decode, {dtype}", lambda target, d=dtype: gpt2(target).decode(1, d).ours
    yield "GPT-2 decode, batch 4", lambda target: gpt2(target).decode(4).ours
    yield "GPT-2 prefill", lambda target: gpt2(target).prefill().ours
    yield "MLP training step", lambda target: flax_contests.training(target).ours
    for name, make in (numerics.NUMERICS | workloads.INFERENCE).items():
        yield name, functools.partial(inference, make)


def time_ratio(first: Rival, second: Rival) -> float:
    first()
    calls = max(3, round(_TURN_SECONDS / timing.seconds(first)))
    times = timing.interleaved({"first": first, "second": second}, _ROUNDS, calls)
    return timing.ratio(times["first"], times["second"])


def overlap(call: Rival) -> float:
    """The calls of two threads in a time, over those of one."""
    count = max(1, round(_TURN_SECONDS / timing.seconds(call)))

    def repeat(_: int) -> None:
        for _ in range(count):
            call()

    with ThreadPoolExecutor(2) as pool:
        return 2 * time_ratio(*(lambda n=n: list(pool.map(repeat, range(n))) for n in (1, 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the rows whose names contain one of these")
    only = parser.parse_args().only or [""]
    print(f"{machine.processor()}, {timing.setting()}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, prepare in works(Path(scratch)):
            if any(text in name for text in only):
                host, portable = map(prepare, _TARGETS)
                print(f"{name}: {time_ratio(portable, host):.2f} of the host's time", flush=True)
    for name, make in workloads.INFERENCE.items():
        if any(text in f"{name}, two threads" for text in only):
            print(f"{name}, two threads: {overlap(inference(make, 'host', 1)):.2f}x", flush=True)


if __name__ == "__main__":
    main()
