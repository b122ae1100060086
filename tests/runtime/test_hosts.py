"""What Windows, macOS and other Pythons do differently, as far as Linux can stand in for them."""

import gc
import itertools
import os
import struct
from pathlib import Path

import numpy as np
import pytest

import iree.jax as ij
from iree.jax.format import descriptors
from iree.jax.runtime import archives, tools
from iree.jax.runtime.binding import rt

from helpers import normal, run_python

ONES = np.ones(64, np.float32)


@pytest.fixture
def without_proc(monkeypatch):
    monkeypatch.setattr(descriptors, "_FOLDERS", ())


def deny(monkeypatch, *names, path):
    """Has these functions of `os` refuse to touch the file that is at `path` now."""
    held = path.stat()

    def guarded(function):
        def call(*paths):
            if any(Path(x).exists() and os.path.samestat(held, Path(x).stat()) for x in paths):
                raise PermissionError(13, "Access is denied")
            function(*paths)

        return call

    for name in names:
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))


@pytest.mark.parametrize("sizes", [[1], [0, 64, 65], [5000, 3, 0, 4096, 7]])
def test_a_weights_file_is_the_one_that_iree_would_write(sizes, tmp_path):
    weights = {"é" * n + "w": normal(size, seed=n) for n, size in enumerate(sizes)}
    archives.write(tmp_path / "ours.irpa", weights)
    (ours := rt.ParameterIndex()).load(str(tmp_path / "ours.irpa"))
    assert all(
        bytes(dict(ours.items())[key].file_view) == x.tobytes() for key, x in weights.items()
    )
    ours.create_archive_file(str(tmp_path / "irees.irpa"))
    assert (tmp_path / "ours.irpa").read_bytes() == (tmp_path / "irees.irpa").read_bytes()


def test_iree_is_given_no_path_of_weights(versions, tmp_path, without_proc):
    # IREE's bindings refuse this name on Linux, as IREE does José on Windows.
    path = tmp_path / os.fsdecode(b"Jos\xe9") / "m.vmfb"
    versions[1].save(path)
    np.testing.assert_array_equal(ij.load(path)(ONES), versions[1].load()(ONES))


def test_weights_are_unmapped_after_their_module(versions, tmp_path):
    versions[0].save(tmp_path / "m.vmfb")
    module = ij.load(tmp_path / "m.vmfb", threads=1)
    assert bytes(tmp_path) in Path("/proc/self/maps").read_bytes()
    del module
    gc.collect()
    gc.collect()
    assert bytes(tmp_path) not in Path("/proc/self/maps").read_bytes()


@pytest.mark.parametrize(("denied", "count"), [(["replace"], 2), (["replace", "rename"], 3)])
def test_a_save_over_weights_that_cannot_be_replaced(
    denied, count, versions, tmp_path, monkeypatch
):
    versions[0].save(path := tmp_path / "m.vmfb")
    old = ij.load(path)
    with monkeypatch.context() as patch:
        deny(patch, *denied, path=tmp_path / "m.irpa")
        versions[1].save(path)
    for module, version in zip((old, ij.load(path)), versions, strict=False):
        np.testing.assert_array_equal(module(ONES), version.load()(ONES))
    assert len(list(tmp_path.iterdir())) == count
    versions[0].save(path)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["m.irpa", "m.vmfb"]


def test_irees_profiler_gets_weights_without_a_descriptor(tmp_path, without_proc, monkeypatch):
    w, run = normal(64), tools.run
    ij.export(lambda x: x * w, ONES, target="vmvx", weights="external").save(tmp_path / "m.vmfb")

    def run_as_on_windows(*arguments, descriptors=(), **options):
        assert not descriptors
        return run(*arguments, **options)

    monkeypatch.setattr(tools, "run", run_as_on_windows)
    assert ij.profile(tmp_path / "m.vmfb", "main", {"x": ONES})


@pytest.mark.parametrize("target", ["aarch64-macos", "aarch64-linux"])
def test_arm_code_can_be_protected_in_pages_of_16_kb(target, tmp_path):
    ij.export(lambda x: x * x, ONES, target=target).save(tmp_path / "m.vmfb")
    data = (tmp_path / "m.vmfb").read_bytes()
    elf = data[data.index(b"\x7fELF") :]
    table, size, count = struct.unpack_from("<32xQ14x2H", elf)
    headers = [struct.unpack_from("<I12xQ16xQ", elf, table + n * size) for n in range(count)]
    loaded = [(start, start + length - 1) for kind, start, length in headers if kind == 1]
    assert len(loaded) > 1
    assert all(a[1] // 2**14 < b[0] // 2**14 for a, b in itertools.pairwise(loaded))


def test_output_that_a_code_page_lacks_is_escaped(versions, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    versions[0].save(path := tmp_path / "José.vmfb")
    run = run_python("from iree.jax.cli import main; sys.exit(main(sys.argv[1:]))", "inspect", path)
    assert run.returncode == 0 and r"Jos\xe9" in run.stdout


def test_free_threaded_python_is_refused():
    code = """
        sys.version = sys.version.replace("(", "free-threading build (", 1)
        from iree.jax.cli import main
        sys.exit(main(["inspect", "m.vmfb"]))
    """
    run = run_python(code)
    assert run.returncode == 1
    assert run.stderr.startswith("iree-jax: iree-jax does not run on free-threaded Python")
