"""Vulkan, vmvx and WebAssembly keep the meaning of arithmetic that IREE alone would change."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import wasmtime
from jax import lax

import iree.jax as ij
from iree.jax.compiler.repairs import wasm
from iree.jax.compiler.toolchain import objects
from iree.jax.compiler.vm import linking

from helpers import ROOT, assert_matches_jax, needs_vulkan, run_python, slow

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e9, -2.5, 1e-7, 0.5, 3.5, -3e38])


def floats(x):
    divisors = x[:, None]
    return (
        (x * 0, 0 / x, x / 0, x - x, (x + 1e8) - 1e8 > 9, 1 / (x * -0.0)),
        (x % 7, lax.rem(x[None], divisors), jnp.log(x), jnp.log1p(x) * 1e7, jnp.expm1(x) * 1e7),
        (jnp.isfinite(x), x <= x, x >= divisors, x != divisors, jnp.maximum(x, divisors)),
        (x.argmax(), x.argmin(), jnp.nanmean(x[3:] * x[0] ** 0), jnp.sin(x), x.astype(np.int32)),
    )


def narrow_integers(x):
    signed = x.astype(np.int8)
    return x // 7, x * x % 5, (x + x) >> 1, lax.clz(x), abs(signed), signed * 2 < 0, signed >> 2


@pytest.mark.parametrize(
    ("function", "x"), [(floats, SPECIAL), (narrow_integers, np.uint8([200, 1, 128, 77]))]
)
def test_on_vmvx(function, x):
    report = ij.verify(function, x, target="vmvx")
    assert report.ok, report


@pytest.mark.conformance
def test_every_conversion_on_vmvx():
    names = "bool int8 uint8 int32 uint32 int64 uint64 float16 bfloat16 float32 float64".split()  # noqa: SIM905
    numbers = np.array([0, 1, -1, 127, 255, 2049, 2051, -30000, 65535, 2**24 + 1, -(2**31), 2**40])

    def convert(arrays):
        return [[x.astype(name) for name in names] for x in arrays]

    with jax.enable_x64(True), np.errstate(over="ignore"):
        arrays = [numbers.astype(name) for name in names]
        assert_matches_jax(convert, arrays, tolerance=0, target="vmvx")


@needs_vulkan
def test_on_vulkan():
    code = """
        import iree.jax as ij
        from compiler.test_arithmetic import SPECIAL, floats
        print(ij.verify(floats, SPECIAL, target="vulkan"))
    """
    run = run_python(code, cwd=ROOT / "tests")
    assert run.stdout.endswith("arrays match JAX.\n"), run.stdout + run.stderr


def halves(x):
    y = x.astype(np.float32)
    rounded = jnp.round(y), lax.round(y), y % 3
    return y, (1.001 * y).astype(np.float16), x * x, x < 1, x[:4] @ x[:4], rounded


@pytest.mark.parametrize("export", [ij.export, *slow(ij.export_c)])
def test_float16_and_rounding_give_valid_webassembly(export, tmp_path, empty_cache, monkeypatch):
    modules = []

    def link(*args, original=linking.link):
        modules.append(original(*args))
        return modules[-1]

    monkeypatch.setattr(linking, "link", link)
    options = {"path": tmp_path / "m"} if export is ij.export_c else {}
    export(halves, np.ones(8, np.float16), target="wasm32", **options)
    modules += (path.read_bytes() for path in tmp_path.glob("*.o"))
    assert modules
    for module in modules:
        imports = wasmtime.Module(wasmtime.Engine(), module).imports
        assert [x.name for x in imports if isinstance(x.type, wasmtime.FuncType)] == []


def test_the_replacements_for_webassembly_are_exact(patch_compiler):
    def repaired(*args, original=objects.executable):
        wasm.repair(module := original(*args))
        return module

    patch_compiler(objects, "executable", repaired)
    every_half = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):  # NumPy warns of signalling NaNs.
        assert_matches_jax(halves, every_half, tolerance=0)
