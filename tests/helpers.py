import os
import pickle
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from iree import runtime as rt
from iree.compiler import compile_str

import iree.jax as ij
from iree.jax.format.trailer import Trailer

ROOT = Path(__file__).parents[1]
needs_vulkan = pytest.mark.vulkan


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def in_sixteen_steps(*shape, seed=0):
    """Weights that int4 keeps exactly along the last axis. Some groups need a negative scale."""
    rng = np.random.default_rng(seed)
    steps = rng.integers(-8, 8, shape)
    steps[..., ::32] = -8
    scales = rng.choice([-0.25, 0.125, 0], (*shape[:-1], -(-shape[-1] // 32)))
    return jnp.float32(steps * scales.repeat(32, -1)[..., : shape[-1]])


def in_whole_bytes(*shape):
    x = np.random.default_rng(1).choice([-127, 127, 126, 3, 0], shape)
    x[..., ::32] = 127
    return np.float32(x / 64)


def in_whole_pairs(*shape, seed):
    """Activations that stay exact even where a CPU limits the sum of two adjacent ones."""
    rng = np.random.default_rng(seed)
    pairs = np.array([(127, -127), (-127, 3), (63, 63), (-1, -125), (0, 126), (0, 0)])
    steps = rng.choice(pairs, (*shape[:-1], shape[-1] // 2)).reshape(shape)
    steps[..., ::32], steps[..., 1::32] = 127, -2
    return np.float32(steps * 2.0 ** rng.integers(-9, -6, (*shape[:-1], 1)))


def assert_close(actual, expected, tolerance=1e-5):
    """Compares the leaves of two pytrees: floats within `tolerance`, all else exactly."""
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            wide = np.complex128 if ours.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(ours.astype(wide), theirs.astype(wide), tolerance, tolerance)


def assert_matches_jax(function, *args, tolerance=1e-5, **options):
    module = ij.export(function, *args, **options).load()
    assert_close(module(*args), jax.jit(function)(*args), tolerance)


def kernels_of(artifact):
    """The first word of each kernel's name."""
    lines = Trailer(artifact._compiled).best_level(tuple).kernel_lines
    return [name.partition("_")[0] for name in lines]


def slow(*cases):
    """Parameters that `make test` leaves to `make conformance`."""
    return [pytest.param(case, marks=pytest.mark.conformance) for case in cases]


def slow_rows(*rows):
    """As `slow`, for several parameters."""
    return [pytest.param(*row, marks=pytest.mark.conformance) for row in rows]


def sliced(cases, step):
    """Parameters of which CI runs only every `step`th."""
    rest = pytest.mark.exhaustive
    return [pytest.param(x, marks=[rest] if i % step else []) for i, x in enumerate(cases)]


def on_iree(tree):
    return jax.device_put(tree, jax.devices("iree")[0])


def assert_backends_agree(function, *args, tolerance=1e-5, **options):
    actual = jax.jit(function, **options)(*on_iree(args))
    assert {x.device.platform for x in jax.tree.leaves(actual)} == {"iree"}
    assert_close(actual, jax.jit(function)(*args), tolerance)


def stock_module(mlir, *flags):
    """MLIR through IREE's own compiler and runtime, which passes the caller's own buffers in."""
    compiled = compile_str(
        mlir,
        target_backends=["llvm-cpu"],
        extra_args=["--iree-llvmcpu-target-cpu=generic", *flags],
    )
    return rt.load_vm_flatbuffer(compiled, driver="local-sync")


def plain_route(function, *args):
    """What IREE makes of a function without this project."""
    return stock_module(jax.jit(function, keep_unused=True).lower(*args).as_text()).main


def on_aarch64(cpu):
    """What begins a command that runs an Arm program."""
    return ["qemu-aarch64", "-cpu", cpu, "-L", "/usr/aarch64-linux-gnu"]


def run_python(code, *args, without=(), **options):
    """Runs code in a new process, in which the modules in `without` cannot be imported."""
    prelude = f"import sys; sys.modules.update(dict.fromkeys({list(without)!r}))\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def call_in_new_process(artifact, arrays, folder):
    """Here, an open device of Mesa's would keep two cores busy. Vulkan's validation must pass."""
    artifact.save(folder / "m.vmfb")
    (folder / "data").write_bytes(pickle.dumps([*map(np.asarray, arrays)]))
    code = """
        import pathlib, pickle, iree.jax as ij
        data = pathlib.Path("data")
        data.write_bytes(pickle.dumps(ij.load("m.vmfb")(*pickle.loads(data.read_bytes()))))
    """
    layers = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
    run = run_python(code, cwd=folder, env=os.environ | layers)
    assert (run.returncode, run.stdout) == (0, ""), run.stderr
    return pickle.loads((folder / "data").read_bytes())


def on_vulkan(function, *args, examples=None, **options):
    artifact = ij.export(function, *examples or args, target="vulkan", **options)
    with tempfile.TemporaryDirectory() as folder:
        return call_in_new_process(artifact, args, Path(folder))


def run_command(*args, **options):
    return run_python("from iree.jax.cli import main; sys.exit(main())", *args, **options)
