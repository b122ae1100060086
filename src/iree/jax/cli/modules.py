"""`iree-jax inspect`, `run`, `bench` and `self-test`, which need neither JAX nor the compiler."""

import argparse
import dataclasses
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import iree.jax as ij
from iree.jax.cli import arrays, common
from iree.jax.errors import OptionError
from iree.jax.format import labels

_LISTED_ARRAYS = 12
_FEWEST_CALLS = 3


def add_commands(commands: Any) -> None:
    inspect = common.add_command(
        commands, "inspect", "show a module's signatures, state, weights and target", _inspect
    )
    run = common.add_command(
        commands,
        "run",
        "call a procedure of a module",
        _run,
        "iree-jax run predict.vmfb images.npy -o scores.npy\n"
        "iree-jax run trainer.vmfb -p step batch.npz rate=0.1 --save-state state.safetensors",
    )
    bench = common.add_command(
        commands,
        "bench",
        "time a procedure, and show its slowest kernels with their lines of Python",
        _bench,
        "iree-jax bench predict.vmfb images.npy\niree-jax bench predict.vmfb --size b=64",
    )
    test = common.add_command(
        commands, "self-test", "compare a module on this machine with JAX's stored answers", _test
    )
    for parser in (inspect, run, bench, test):
        parser.add_argument("module", type=Path, metavar="FILE.vmfb")
    for parser in (run, bench):
        parser.add_argument(
            "values",
            nargs="*",
            metavar="INPUT",
            help="a .npy, a number or a list, in order or as NAME=INPUT; or a .npz of them by name"
            + " (default: random)" * (parser is bench),
        )
        parser.add_argument("-p", "--procedure", help="needed if the module has several")
    for parser in (run, bench, test):
        parser.add_argument("--device", help="one that `iree-jax doctor` lists")
    run.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="a .npy or .npz (default: print)"
    )
    run.add_argument("--load-state", metavar="FILE", help="start from this state")
    run.add_argument("--save-state", metavar="FILE", help="write the state after the call")
    bench.add_argument(
        "--size", action="append", default=[], metavar="NAME=N", help="of the random inputs"
    )
    bench.add_argument("--seconds", type=float, default=1, help="how long to call it (default: 1)")
    bench.add_argument("--top", type=int, default=10, metavar="N", help="kernels (default: 10)")
    for parser in (run, bench):
        parser.add_argument(
            "--check-weights",
            action=argparse.BooleanOptionalAction,
            default=True,
            help="refuse weights that are damaged (default: yes)",
        )
        parser.add_argument("--threads", type=int, metavar="N", help="default: the usable cores")
    for parser in (inspect, run, bench, test):
        common.add_json_option(parser)


def _inspect(arguments: argparse.Namespace) -> None:
    info = ij.inspect(arguments.module)
    common.report(arguments, dataclasses.asdict(info), _describe(info))


def _test(arguments: argparse.Namespace) -> None:
    report = ij.self_test(arguments.module, arguments.device)
    common.conclude(arguments, report, f"{arguments.module} has failed its self-test.")


def _describe(info: "ij.ModuleInfo") -> Iterator[str]:
    yield f"{info.name}, for {info.target} on the device {info.device}"
    if info.architecture:
        yield f"needs {' '.join((info.architecture, *info.cpu_features))}"
    for level in info.cpu_levels:
        yield f"faster with {' '.join(x for x in level if x not in info.cpu_features)}"
    if info.has_self_test:
        yield "has a self-test"
    yield f"made by {', '.join(f'{name} {version}' for name, version in info.producer.items())}"
    for procedure in info.procedures.values():
        yield f"\n{procedure.name}"
        yield from (f"  in   {array}" for array in procedure.inputs)
        yield from (f"  in   {name} = {value} (static)" for name, value in procedure.static.items())
        yield from (f"  with {constraint}" for constraint in procedure.constraints)
        for sizes in procedure.sizes:
            text = ", ".join(f"{name}={n}" for name, n in sizes.items())
            yield f"  for  {text or 'other sizes'}"
        yield from (f"  out  {array}" for array in procedure.outputs)
    for callback in info.callbacks.values():
        yield f"\n{'callback' if callback.is_required else 'optional callback'} {callback.name}"
        yield from (f"  {signature}" for signature in callback.signatures)
    where = f"{info.weight_bytes:,} bytes in {info.weights_file or 'the module'}"
    for title, listed in (("state", info.state), (f"weights, {where}", info.weights)):
        yield f"\n{title}" if listed else f"\nno {title.partition(',')[0]}"
        yield from (f"  {array}" for array in listed[:_LISTED_ARRAYS])
        if len(listed) > _LISTED_ARRAYS:
            yield f"  and {len(listed) - _LISTED_ARRAYS} more, which --json lists"


def _run(arguments: argparse.Namespace) -> None:
    procedure, output = common.procedure_of(arguments), arguments.output
    if output and output.suffix.lower() not in (".npy", ".npz"):
        raise OptionError(f"The output {output} must end in .npy or .npz.")
    if output and output.suffix.lower() == ".npy" and len(procedure.outputs) != 1:
        raise OptionError(
            f"{procedure.name}() returns {len(procedure.outputs)} arrays. Write them to a .npz."
        )
    inputs = procedure.arguments(arrays.read_inputs(procedure, arguments.values))
    module = _load(arguments)
    if arguments.load_state:
        ij.load_state(module, arguments.load_state)
    results = procedure.leaves(getattr(module, procedure.name)(**inputs))
    names = labels.of_results([info.path for info in procedure.outputs])
    outputs = dict(zip(names, results, strict=True))
    if output:
        arrays.write_outputs(output, outputs)
    if arguments.save_state:
        ij.save_state(module, arguments.save_state)
    if arguments.json:
        common.report(arguments, {name: _as_json(x) for name, x in outputs.items()}, ())
    elif not output:
        for name, array in outputs.items():
            print(f"{name}:", array, sep="\n" if array.ndim > 1 else " ")


def _as_json(array: Any) -> Any:
    if array.dtype.kind == "c":
        return {"real": array.real.tolist(), "imag": array.imag.tolist()}
    return array.tolist()


def _bench(arguments: argparse.Namespace) -> None:
    procedure = common.procedure_of(arguments)
    if arguments.values:
        leaves = arrays.read_inputs(procedure, arguments.values)
    else:
        leaves = procedure.sample(dict(map(_size, arguments.size)))
    inputs = procedure.arguments(leaves)
    call = getattr(_load(arguments), procedure.name)
    call(**inputs)
    times: list[float] = []
    end = time.perf_counter() + arguments.seconds
    while (start := time.perf_counter()) < end or len(times) < _FEWEST_CALLS:
        call(**inputs)
        times.append(time.perf_counter() - start)
    try:
        kernels = ij.profile(
            arguments.module, procedure.name, inputs, arguments.device, threads=arguments.threads
        )
    except ij.Error as error:
        print(f"iree-jax: No kernels are listed. {error}", file=sys.stderr)
        kernels = []

    median, total = statistics.median(times), sum(kernel.seconds for kernel in kernels)
    kernels = kernels[: max(arguments.top, 0)]
    shapes = [list(getattr(leaf, "shape", ())) for leaf in leaves]
    data = {
        "procedure": procedure.name,
        "input_shapes": shapes,
        "calls": len(times),
        "median_seconds": median,
        "fastest_seconds": min(times),
        "kernels": list(map(dataclasses.asdict, kernels)),
    }
    headline = (
        f"{procedure.name}({', '.join(map(str, shapes))}): median {median * 1e3:.3f} ms, "
        f"fastest {min(times) * 1e3:.3f} ms, in {len(times)} calls"
    )
    rows = []
    for k in kernels:
        first, *others = k.lines or [""]
        figures = f"{k.seconds / total:.0%}", f"{k.seconds * 1e3:.3f}", f"{k.launches:g}"
        rows += [(*figures, k.name, first), *(("", "", "", "", line) for line in others)]
    header = ("share", "ms", "launches", "kernel", "from")
    common.report(arguments, data, [headline, "", *common.table([header, *rows])])


def _size(word: str) -> tuple[str, int]:
    name, _, number = word.partition("=")
    if not number.isdecimal():
        raise OptionError(f"--size is {word!r}, expected a name and a number, as in b=8.")
    return name, int(number)


def _load(arguments: argparse.Namespace) -> "ij.Module":
    return ij.load(
        arguments.module,
        arguments.device,
        check_weights=arguments.check_weights,
        threads=arguments.threads,
    )
