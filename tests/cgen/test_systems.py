"""Libraries for other machines are linked, and run where there is an emulator."""

import contextlib
import functools
import http.server
import re
import shutil
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import iree.jax as ij
from iree.jax.cli import main

from c_programs import WARNINGS, build, results_of, run, run_main
from helpers import ROOT, assert_close, in_sixteen_steps, in_whole_bytes, normal, on_aarch64, slow
from systems import BOARD, SYSTEMS, ZIG, System, needs, on_systems

pytestmark = pytest.mark.exotic

W, X = in_sixteen_steps(173, 150), in_whole_bytes(19, 150)
CORTEX_M = SYSTEMS["cortex-m"]
needs_cortex_m = needs("arm-none-eabi-gcc", "qemu-system-arm")


def layer(x):
    return x @ W.T, x[0] @ W.T


def level_and_results(library, system):
    """The library is included, so that its private level can be printed."""
    text = f"""#include "{library.source}"
    #include <stdio.h>
    int main(void) {{ printf("%d", (int)(m_create(NULL)->level - levels)); }}"""
    source, program = library.source.with_name("level.c"), library.source.with_name("level")
    source.write_text(text)
    run([*system.compiler, source, library.kernels, "-lm", "-o", program])
    (results,) = results_of(library, [("main", (), (X,), layer(X))], system)
    return int(run([*system.runner, program])), results


@needs("qemu-x86_64", "x86_64-linux-gnu-gcc")
def test_an_x86_library_picks_its_level_and_has_its_weights_once(tmp_path):
    library = ij.export_c(layer, X, path=tmp_path / "m", target="x86_64-linux")
    assert int(re.search(r"weightsSize = (\d+)", library.source.read_text())[1]) < 1.1 * W.nbytes
    for cpu, expected in (("Nehalem", 2), ("max,-avx512f", 1)):
        system = System(["x86_64-linux-gnu-gcc"], ["qemu-x86_64", "-cpu", cpu])
        level, results = level_and_results(library, system)
        assert level == expected
        assert_close(results, layer(X), 1e-4)


@needs("qemu-aarch64", "aarch64-linux-gnu-gcc")
@pytest.mark.parametrize("target", ["aarch64-linux", *slow("aarch64-android")])
def test_an_arm_library_picks_its_dot_product(target, tmp_path):
    options = {"target": target, "weight_dtype": "int4", "activation_dtype": "int8"}
    library = ij.export_c(layer, X, path=tmp_path / "m", **options)
    assert int(re.search(r"weightsSize = (\d+)", library.source.read_text())[1]) < W.size
    assert b"\tsmmla\t" in run(["aarch64-linux-gnu-objdump", "-d", library.kernels])
    for expected, cpu in enumerate(["max", "cortex-a76", "cortex-a53"]):
        level, results = level_and_results(
            library, System(["aarch64-linux-gnu-gcc"], on_aarch64(cpu))
        )
        assert level == expected
        assert_close(results, layer(X))


@needs("qemu-aarch64", "aarch64-linux-gnu-gcc")
def test_arm_multiplies_pairs_of_bfloat16_and_convolves_in_integers(tmp_path):
    x, kernel = in_whole_bytes(1, 9, 32), in_whole_bytes(7, 3, 32)

    def products(x):
        narrow = x[0].astype(jnp.bfloat16)
        square = jnp.matmul(narrow.repeat(2, 0), narrow.T, preferred_element_type=jnp.float32)
        numbers = "NWC", "OWI", "NWC"
        return square, jax.lax.conv_general_dilated(x, kernel, (1,), "SAME", None, None, numbers)

    target = ij.Target("aarch64-linux", features=["+bf16", "+dotprod", "+i8mm"])
    options = {"target": target, "weight_dtype": "int8", "activation_dtype": "int8"}
    library = ij.export_c(products, x, path=tmp_path / "m", **options)
    code = run(["aarch64-linux-gnu-objdump", "-d", library.kernels])
    assert b"\tbfdot\t" in code
    assert b"\tsmmla\t" in code
    system = System(["aarch64-linux-gnu-gcc"], on_aarch64("max"))
    assert_close(results_of(library, [("main", (), (x,), products(x))], system), products(x))


@pytest.mark.conformance
@pytest.mark.parametrize("target", on_systems("aarch64-linux", "riscv64-linux", "wasm32"))
def test_int8_without_a_dot_product(target, tmp_path):
    w = 127 * np.sign(normal(150, 37))
    options = {"target": target, "weight_dtype": "int8", "activation_dtype": "int8"}
    library = ij.export_c(lambda x: x @ w, X, path=tmp_path / "m", **options)
    assert_close(results_of(library, [("main", (), (X,), X @ w)], SYSTEMS[target]), [X @ w])


@pytest.mark.parametrize(
    ("target", "compiler", "program", "mark"),
    [
        pytest.param(
            "x86_64-windows",
            ["x86_64-w64-mingw32-gcc"],
            "caller.exe",
            b"MZ",
            marks=needs("x86_64-w64-mingw32-gcc"),
        ),
        ("aarch64-macos", [*ZIG, "aarch64-macos", "-O1"], "caller", b"\xcf\xfa\xed\xfe"),
    ],
    ids=["windows", "macos"],
)
def test_two_libraries_link_into_a_program(target, compiler, program, mark, tmp_path):
    # A sort keeps more than a page on the stack, which Windows probes.
    libraries = [
        ij.export_c(lambda x: jnp.sort(x @ W.T), X, path=tmp_path / name, target=target)
        for name in "ab"
    ]
    build("int main(void) { return a_create(0) && b_create(0); }\n", *libraries, compiler=compiler)
    assert (tmp_path / program).read_bytes().startswith(mark)


@pytest.mark.conformance
def test_ios_gets_its_kind_of_object_file(tmp_path):
    library = ij.export_c(layer, X, path=tmp_path / "m", target="aarch64-ios")
    assert library.kernels.read_bytes().startswith(b"\xcf\xfa\xed\xfe")


@needs_cortex_m
def test_the_bare_metal_example_is_small_and_has_no_heap(tmp_path):
    export = ["export", f"{ROOT}/examples/kalman.py:Kalman", "--format=c", f"-o{tmp_path}/kalman"]
    assert main([*export, "--target=cortex-m", "--self-test"]) == 0
    files = BOARD / "main.c", "kalman.c", "kalman_kernels.o"
    run([*CORTEX_M.compiler, *WARNINGS, "-I.", *files, "-lm", "-o", "elf"], cwd=tmp_path)
    printed = run([*CORTEX_M.runner, "elf"], cwd=tmp_path, input=b"").decode()
    assert printed.startswith("The velocity is (20, -10) dm/s.\nThe self-test passed.")
    assert not re.search(rb"alloc|sbrk|printf", run(["arm-none-eabi-nm", tmp_path / "elf"]))
    code, data, zeros = map(int, run(["arm-none-eabi-size", tmp_path / "elf"]).split()[6:9])
    assert code + data < 2**15 and data + zeros < 2**14


@needs_cortex_m
def test_without_a_heap_instances_are_counted_and_files_are_refused(tmp_path):
    library = ij.export_c(jnp.negative, X, path=tmp_path / "m", target="cortex-m")
    other = ij.export_c(layer, X, path=tmp_path / "w", target="cortex-m", weights="external")
    body = """
        m_error_t error;
        w_error_t fault;
        m_t *first = m_create(NULL);
        if (!first || m_create_from_file(NULL, &error) || w_create_from_file("w", &fault)) return 1;
        board_print(error.message);
        board_print(fault.message);
        m_destroy(first);
        return !m_create(NULL);
    """
    printed = run_main(body, library, other, before='#include "board.h"', system=CORTEX_M)
    assert "Define a larger M_INSTANCES" in printed and "has no files" in printed


@needs_cortex_m
@pytest.mark.parametrize(
    ("cpu", "abi"), [("cortex-m4", "hard"), ("cortex-m0plus", "soft"), ("cortex-m3", "soft")]
)
def test_floats_in_software(cpu, abi, tmp_path):
    def function(x):
        return jnp.tanh(x[:, :7] @ x[:7]), jnp.sqrt(jnp.float64(x[0] ** 2)) / 3

    options = {"target": ij.Target("cortex-m", cpu=cpu), "self_test": True}
    with jax.enable_x64():
        library = ij.export_c(function, X / 4, path=tmp_path / "m", **options)
    gcc, _, _, *flags = CORTEX_M.compiler
    system = CORTEX_M._replace(compiler=[gcc, f"-mcpu={cpu}", f"-mfloat-abi={abi}", *flags])
    assert run_main("return m_self_test(m_create(NULL));", library, system=system) == ""


def test_without_a_heap_dynamic_sizes_are_refused(tmp_path):
    with pytest.raises(ij.CompileError, match="no heap for them"):
        ij.export_c(jnp.negative, ij.like(X, shape="n, _"), path=tmp_path / "m", target="cortex-m")


@contextlib.contextmanager
def serving(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@needs("chromium")
def test_the_web_page_reads_a_drawn_digit(tmp_path):
    run([sys.executable, ROOT / "examples/web/build.py", tmp_path])
    with serving(tmp_path) as address, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(address)
        expect(page.locator("#status")).to_contain_text("matches JAX", timeout=60_000)
        corner = page.locator("canvas").bounding_box()
        strokes = {7: [(70, 20), (195, 20), (105, 240)], 1: [(135, 15), (135, 240), (120, 15)]}
        for digit, points in strokes.items():
            page.get_by_role("button").click()
            for number, (x, y) in enumerate(points):
                page.mouse.move(corner["x"] + x, corner["y"] + y)
                if not number:
                    page.mouse.down()
            page.mouse.up()
            expect(page.locator("output")).to_contain_text(f"It is a {digit}")
