"""Saving and loading."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from iree.compiler import compile_str

import iree.jax as ij
from iree.jax.format import envelope
from iree.jax.runtime import cpu

from helpers import assert_close, normal, run_python

X = normal(2, 64)
FOREIGN = "func.func @main() { return }"


def export(seed, **options):
    w = normal(64, 256, seed=seed)
    return ij.export(lambda x: x @ w, X, **{"weights": "external", **options})


def expected(seed):
    return X @ normal(64, 256, seed=seed)


@pytest.fixture
def saved(tmp_path):
    export(0).save(tmp_path / "model.vmfb")
    return tmp_path / "model.vmfb"


@pytest.mark.parametrize("weights", ["embedded", "external"])
def test_stock_iree_runs_a_saved_file(weights, tmp_path):
    export(0, weights=weights).save(tmp_path / "m.vmfb")
    np.save(tmp_path / "x.npy", X)
    tool = Path(sys.executable).with_name("iree-run-module")
    flags = ["--module=m.vmfb", "--function=main", "--input=@x.npy", "--output=@y.npy"]
    flags += ["--parameters=model=m.irpa"] * (weights == "external")
    subprocess.run([tool, *flags], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "y.npy"), expected(0), 1e-4)


def test_a_float32_module_runs_without_the_slow_import_of_ml_dtypes(saved):
    code = "import numpy, iree.jax as ij; print(ij.load(sys.argv[1])(numpy.ones((2, 64))).sum())"
    run = run_python(code, saved, without=["ml_dtypes"])
    assert float(run.stdout) == pytest.approx(2 * normal(64, 256).sum(), abs=0.01)


def test_a_profile_of_a_procedure_that_takes_a_scalar(tmp_path):
    ij.export(lambda x, scale: x * scale, X, 2.0).save(tmp_path / "m.vmfb")
    assert len(ij.profile(tmp_path / "m.vmfb", "main", {"x": X, "scale": 3.0})) == 1


def test_a_loaded_module_outlives_a_save_over_its_files(saved):
    old = ij.load(saved)
    export(1).save(saved)
    assert_close((old(X), ij.load(saved, "local-sync")(X)), (expected(0), expected(1)), 1e-4)
    assert sorted(path.name for path in saved.parent.iterdir()) == ["model.irpa", "model.vmfb"]
    assert saved.stat().st_mode == saved.with_suffix(".irpa").stat().st_mode


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def take_other_weights(path):
    export(1).save(path.with_name("other.vmfb"))
    shutil.copy(path.with_name("other.irpa"), path.with_suffix(".irpa"))


def edit_manifest(path, old, new):
    data = path.read_bytes()
    assert old in data
    weights_id = envelope.unseal(data, "")[1]
    path.write_bytes(envelope.seal(data.replace(old, new), weights_id))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, r"model.vmfb cannot be read: No such file"),
        (lambda p: cut(p, 0), "model.vmfb is not an iree-jax module"),
        (lambda p: shutil.copy(p.with_suffix(".irpa"), p), "model.vmfb is not an iree-jax module"),
        (
            lambda p: p.write_bytes(compile_str(FOREIGN, target_backends=["vmvx"])),
            "no manifest",
        ),
        (lambda p: cut(p, -100), "model.vmfb is cut or damaged"),
        (lambda p: flip(p, -2000), "model.vmfb is cut or damaged"),
        (lambda p: edit_manifest(p, b'format":1', b'format":9'), "has format 9.*Upgrade"),
        (lambda p: edit_manifest(p, b'"procedures"', b'"procedurez"'), "cannot be read"),
        (lambda p: p.with_suffix(".irpa").unlink(), "weights file .*model.irpa, which is missing"),
        (lambda p: cut(p.with_suffix(".irpa"), 0), "model.irpa is cut"),
        (lambda p: cut(p.with_suffix(".irpa"), 9000), "model.irpa is cut"),
        (take_other_weights, "model.irpa does not hold the weights that"),
    ],
)
def test_a_file_that_cannot_be_used(saved, damage, message):
    damage(saved)
    with pytest.raises(ij.ArtifactError, match=message):
        ij.load(saved)


def test_a_module_that_iree_refuses_names_the_version_it_needs(saved):
    # The offset of the flatbuffer's root.
    edit_manifest(saved, saved.read_bytes()[:12], saved.read_bytes()[:4] + b"\xff\xff\0\0IREE")
    edit_manifest(saved, b'"iree":"3.', b'"iree":"2.')
    with pytest.raises(ij.ArtifactError, match=r"needs, IREE 2\.\d+"):
        ij.load(saved)


def test_code_for_another_cpu_is_refused(saved, monkeypatch):
    with pytest.raises(ij.ArtifactError, match="compiled for aarch64"):
        export(0, target="aarch64-linux").load()
    with pytest.raises(ij.Error, match="the device 'vulkan' cannot run"):
        ij.load(saved, "vulkan")
    lost, *kept = cpu.features()
    monkeypatch.setattr(cpu, "features", lambda: kept)
    with pytest.raises(ij.ArtifactError, match=f"lacks: {lost}\\."):
        ij.load(saved)


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_save_that_stops_leaves_a_whole_model(saved, renames, monkeypatch):
    artifact, replace, allowed = export(1), os.replace, iter(range(renames))

    def replace_until_stopped(source, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", replace_until_stopped)
        artifact.save(saved)
    assert_close(ij.load(saved)(X), expected(1 if renames == 2 else 0), 1e-4)


def test_a_call_restores_the_threads_scheduling(saved):
    ij.load(saved)(X)
    assert os.sched_getscheduler(0) == os.SCHED_OTHER
