"""The cache, progress and errors of a compile."""

import io
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from iree.compiler import ir

import iree.jax as ij
from iree.jax.compiler.ir import ops
from iree.jax.compiler.repairs import vmvx
from iree.jax.compiler.toolchain import cache, driver, host_code, progress, sources
from iree.jax.format import code

from helpers import assert_close, normal, run_python

X = normal(3)


@pytest.fixture
def compiles(empty_cache, monkeypatch):
    """The host code of each module that is compiled."""
    texts = []

    def spy(text, *rest, original=host_code.compile_text):
        texts.append(text)
        return original(text, *rest)

    monkeypatch.setattr(host_code, "compile_text", spy)
    return texts


def test_the_cache_ignores_lines_and_external_values_but_not_code(compiles):
    other = normal(3, seed=1)
    ij.export(lambda x: x * X, X, weights="external")
    again = ij.export(lambda x: x * other, X, weights="external")
    assert len(compiles) == 1
    assert_close(again.load()(X), X * other)
    ij.export(lambda x: x + X, X, weights="external")
    ij.export(lambda x: x * X, X, weights="external", target="aarch64-linux")
    assert len(compiles) == 3


def test_the_cache_ignores_the_order_of_a_values_uses_but_no_bit_of_a_constant():
    def key(last, reorder=False):
        numbers = np.append(np.arange(9999, dtype=np.float32), np.float32(last)).tobytes().hex()
        with ir.Context(), ir.Location.unknown():
            module = ir.Module.parse(f"""
                %0 = stablehlo.constant dense<"0x{numbers}"> : tensor<10000xf32>
                %1 = stablehlo.abs %0 : tensor<10000xf32>
                %2 = stablehlo.negate %0 : tensor<10000xf32>
            """)
            if reorder:
                operands = module.body.operations[1].operands
                operands[0] = operands[0]
            return ops.digest(module)

    assert key(0.0) == key(0.0, reorder=True) != key(-0.0)


def test_other_code_of_ours_compiles_again(compiles, monkeypatch):
    ij.export(jnp.negative, X)
    monkeypatch.setattr(sources, "digest", lambda: b"upgraded")
    ij.export(jnp.negative, X)
    assert len(compiles) == 2


def test_every_file_of_ours_counts_but_not_where_it_is_installed(tmp_path):
    def digest(root, files):
        for name, text in files.items():
            (tmp_path / root / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / root / name).write_text(text)
        return code.digest_of(tmp_path / root)

    files = {"a.py": "1", "templates/b.c": "2"}
    first = digest("first", files)
    assert first == digest("moved", files | {"__pycache__/a.pyc": "3", ".a.py.swp": "4"})
    assert first != digest("edited", files | {"templates/b.c": "3"})
    assert first != digest("renamed", {"a.py": "1", "templates/c.c": "2"})


def test_a_damaged_entry_is_compiled_again(compiles):
    ij.export(jnp.negative, X)
    for entry in cache.folder().iterdir():
        entry.write_bytes(entry.read_bytes()[:-100])
    assert_close(ij.export(jnp.negative, X).load()(X), -X)
    assert len(compiles) == 2


def test_the_cache_drops_what_was_used_longest_ago(empty_cache, monkeypatch):
    monkeypatch.setenv("IREE_JAX_CACHE_MB", "1")
    for key in "abc":
        cache.put(key, bytes(400_000))
        time.sleep(0.02)
        cache.get("a")
        time.sleep(0.02)
    assert sorted(path.name for path in cache.folder().iterdir()) == ["a", "c"]


def test_a_cache_that_cannot_be_written_is_no_error(empty_cache):
    empty_cache.write_text("a file in the folder's place")
    assert_close(ij.export(jnp.negative, X).load()(X), -X)


def test_processes_share_a_cache_under_pressure(empty_cache, monkeypatch):
    monkeypatch.setenv("IREE_JAX_CACHE_MB", "0.3")
    script = """
        from iree.jax.compiler.toolchain import cache
        for turn in range(300):
            key = str(turn % 5)
            cache.put(key, key.encode() * 100_000)
            assert cache.get(key) in (None, key.encode() * 100_000)
    """
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(run_python, [script] * 3))
    assert [run.stderr for run in runs] == [""] * 3
    assert sum(path.stat().st_size for path in cache.folder().iterdir()) <= 0.3 * 2**20


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(terminal, empty_cache, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    ij.export(jnp.negative, X)
    assert ("Compiling module for host" in stream.getvalue()) == terminal


def count_bits(x):
    return jax.lax.population_count(x)


def test_a_refusal_by_iree_points_at_the_line_and_can_be_reproduced(empty_cache, patch_compiler):
    patch_compiler(vmvx, "repair", lambda _: None)
    with pytest.raises(ij.CompileError) as caught:
        ij.export(lambda x: (count_bits(x), x.sum()), np.int32([3, 7]), target="vmvx")
    headline, line, *_, reproduce = str(caught.value).splitlines()
    assert headline.startswith("IREE cannot compile") and headline.endswith("for target vmvx.")
    assert line == f"  test_driver.py:{count_bits.__code__.co_firstlineno + 1} in count_bits"
    tool, *arguments = shlex.split(reproduce.removeprefix("  To reproduce: "))
    run = subprocess.run(
        [Path(sys.executable).with_name(tool), *arguments], capture_output=True, text=True
    )
    assert run.returncode and "math.ctpop" in run.stderr


def test_a_crash_of_the_compiler_is_a_compile_error(empty_cache, tmp_path, monkeypatch):
    crashing = tmp_path / "iree-compile"
    crashing.write_text("#!/bin/sh\nkill -SEGV $$\n")
    crashing.chmod(0o755)
    monkeypatch.setattr(driver, "find_tool", lambda _: str(crashing))
    with pytest.raises(ij.CompileError, match=r"(?s)died of SIGSEGV.*To reproduce"):
        ij.export(jnp.negative, X, target="vmvx")


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: jax.ffi.ffi_call("my_kernel", x)(x), "ffi_call"),
        (lambda x: jax.lax.rng_uniform(x[0], x[1], (2,)), "rng_uniform"),
        (lambda x: jax.lax.clz(x.astype(jnp.int4)).astype(int), "clz"),
    ],
)
def test_what_cannot_be_compiled_is_named_with_its_line(call, name):
    with pytest.raises(ij.CompileError) as caught:
        ij.export(lambda x: (jnp.sin(x), call(x)), X)
    assert f"cannot compile `{name}`" in str(caught.value)
    assert f"{__file__}:{call.__code__.co_firstlineno} in <lambda>" in str(caught.value)
