import importlib.util
import re

import jax
import jax.numpy as jnp
import pytest
from iree.compiler import ir

import iree.jax as ij
from iree.jax.compiler import pipeline
from iree.jax.compiler.ir import origins

from helpers import normal

W = normal(64, 64)
BYTES = r"([\d,]+) bytes"


def model(x):
    hidden = jnp.tanh(x @ W)
    weights = jax.nn.softmax(hidden @ hidden.T)
    return weights.T


def line(offset):
    return f"test_explain.py:{model.__code__.co_firstlineno + offset} in model"


@pytest.fixture(scope="module")
def sections():
    return ij.explain(model, normal(256, 64)).split("\n\n")


def test_each_kernel_has_a_cost_and_a_line(sections):
    kernels = re.findall(r"^  (\w+): (.*)\n      (.*)", sections[0], re.MULTILINE)
    assert len(kernels) == len(re.findall(r"^  \w", sections[0], re.MULTILINE))
    assert all("µs" in cost and "test_explain.py" in where for _, cost, where in kernels)
    assert ("matmul_1x256x64x64_0", "about 21 µs", line(1)) in kernels


@pytest.mark.parametrize(
    "remark",
    [
        f"{line(2)}: `dot_general` packs an operand at each call",
        f"{line(2)}: `exp` is stored, not computed where it is read: its readers would do 2 times",
        "The module runs on the calling thread",
    ],
)
def test_each_fallback_has_a_line_and_a_reason(sections, remark):
    assert remark in sections[1]


def test_the_peak_memory_is_the_plans(sections):
    total, arena, results = (int(n.replace(",", "")) for n in re.findall(BYTES, sections[2])[2:])
    assert f"constants take {W.nbytes:,} bytes" in sections[2]
    assert total == arena + results and results == 4 * 256**2
    # The scores, their exponentials, and the sum of each row.
    assert results <= arena <= 2 * results + 4 * 256


def test_a_loop_that_stays_on_the_host_says_why():
    text = ij.explain(
        lambda x: jax.lax.fori_loop(0, 5, lambda _, y: jnp.flip(y) + y, x), normal(2**21)
    )
    assert "`while` is run by the plan, with a launch for each step: its steps are worth" in text


def kernels_in(text):
    return text.split("\n\n")[0]


def test_a_kernel_names_the_librarys_line_and_the_scope(tmp_path):
    (folder := tmp_path / "site-packages" / "optics").mkdir(parents=True)
    (folder / "lens.py").write_text(
        "class Lens:\n    def __call__(self, x):\n        return x @ x\n"
    )
    spec = importlib.util.spec_from_file_location("lens", folder / "lens.py")
    spec.loader.exec_module(library := importlib.util.module_from_spec(spec))

    def focus(x):
        with jax.named_scope("camera"), jax.named_scope("front lens"):
            return library.Lens()(x).sum()

    expected = (
        f"test_explain.py:{focus.__code__.co_firstlineno + 2} in focus, through "
        "optics/lens.py:3 in Lens.__call__, scope camera/front lens"
    )
    text = kernels_in(ij.explain(jax.jit(jax.value_and_grad(focus)), W))
    assert f"{expected}\n" in f"{text}\n" and f"{expected}, backward pass" in text
    ij.export(focus, W).save(tmp_path / "m.vmfb")
    assert (expected,) in [k.lines for k in ij.profile(tmp_path / "m.vmfb", "main", {"x": W})]
    assert str(tmp_path).encode() not in (tmp_path / "m.vmfb").read_bytes()


def test_a_fused_location_gives_its_first_three_distinct_lines():
    with ir.Context():
        parts = [
            ir.Location.name("f", ir.Location.file("/home/me/a.py", number, column))
            for column, number in enumerate([5, 5, 2, 9, 7])
        ]
        assert origins.lines([ir.Location.fused(parts)]) == [f"a.py:{n} in f" for n in (5, 2, 9)]


def test_dynamic_kernels_are_estimated_at_the_examples_sizes_which_change_no_code():
    def function(x):
        return x @ W

    few, many = (ij.like(normal(rows, 64), shape="2*b, 64") for rows in (2, 2560))
    text = kernels_in(ij.explain(function, many))
    assert "b = 1,280 as in the example" in text and "about 210 µs" in text
    unsized = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 64"), "float32")
    assert "b = 128 for want of an example" in ij.explain(function, unsized)
    first, second = (ij.export(function, x) for x in (few, many))
    assert first._compiled == second._compiled


def test_a_kernel_in_a_scan_counts_once_for_each_iteration():
    def function(x, y):
        return jax.lax.scan(lambda x, _: (x @ x, None), x, length=50)[0], y @ y

    text = kernels_in(ij.explain(function, normal(256, 256), normal(512, 512)))
    assert re.match(r"  matmul_1x256x256x256_\d+: .* for 50 launches$", text.splitlines()[1])


def test_each_pass_has_a_time(sections):
    assert {"trace", "link", "choose-storage"} < set(re.findall(r"\d s  (\S+)", sections[3]))


def test_a_dump_has_a_numbered_file_for_each_pass(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setenv("IREE_JAX_DUMP_DIR", str(tmp_path / "dump"))
    for _ in range(2):
        ij.export(lambda x: x @ W, W)
    files = sorted((tmp_path / "dump").iterdir())
    numbers, names = zip(*(file.stem.split("-", 1) for file in files), strict=True)
    assert list(map(int, numbers)) == list(range(1, len(files) + 1))
    first, passes = names[: names.index("link", 1)], [step.name for step in pipeline.PASSES]
    assert [name for name in first if name in passes] == [name for name in passes if name in first]
    assert "write-host" in first and "arena" in files[names.index("plan")].read_text()
    before, after = (files[names.index("fuse-matmuls") + step].read_text() for step in (-1, 0))
    assert "dot_general" in before and "dot_general" not in after


def test_a_dump_that_cannot_be_written_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("IREE_JAX_DUMP_DIR", str(tmp_path / "file"))
    with pytest.raises(ij.Error, match="file"):
        ij.export(jnp.negative, W)
