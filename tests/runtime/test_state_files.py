"""`save_state` and `load_state`, and Artifacts in other processes."""

import pickle
import resource

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import iree.jax as ij
from iree.jax.format.arrays import DTYPES

from helpers import assert_close, normal, run_python

NARROW = [name for name in DTYPES if jax.dtypes.canonicalize_dtype(name).name == name]


class Walker(ij.Program):
    frozen = normal(3)
    state = {"position": normal(1000, 3), "key": jax.random.key(0), "none": jnp.zeros(0)}
    marks = {name: np.ones(2, name) for name in NARROW}

    def step(self):
        key, fresh = jax.random.split(self.state["key"])
        position = self.state["position"].at[7].add(self.frozen * jax.random.bits(fresh, (), "u1"))
        self.state = {"position": position, "key": key, "none": self.state["none"] + 1}
        return position[7]

    def mark(self, marks=ij.like(marks)):
        old, self.marks = self.marks, marks
        return old


@pytest.fixture(scope="module")
def artifact():
    return ij.export(Walker, weights="external")


@pytest.fixture
def saved(artifact, tmp_path):
    module = artifact.load()
    module.step()
    ij.save_state(module, tmp_path / "state.safetensors")
    return tmp_path / "state.safetensors"


def test_a_state_moves_between_modules_and_instances(artifact, tmp_path):
    artifact.save(tmp_path / "walker.vmfb")
    shipped, path = (tmp_path / "walker.irpa").read_bytes(), tmp_path / "new/state.safetensors"
    module, instance, last = ij.load(tmp_path / "walker.vmfb"), Walker(), artifact.load()
    marks = {name: np.array([0, 2]).astype(name) for name in NARROW}
    module.step(), module.mark(marks)
    ij.save_state(module, path)
    ij.load_state(instance, path)
    assert_close(instance.step(), module.step(), 0)
    ij.save_state(instance, path)
    ij.load_state(last, path)
    assert_close((last.step(), last.mark(marks)), (module.step(), marks), 0)
    assert (tmp_path / "walker.irpa").read_bytes() == shipped
    assert path.stat().st_mode == (tmp_path / "walker.vmfb").stat().st_mode
    with safetensors.safe_open(path, "numpy") as file:
        assert "frozen" not in file.keys()  # noqa: SIM118
        assert file.get_tensor("state['position']").shape == (1000, 3)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-5000] ^= 1
    path.write_bytes(data)


def edited(old, new):
    return lambda path: path.write_bytes(path.read_bytes().replace(old, new, 1))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "cannot be read: No such file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is cut"),
        (lambda path: path.write_text("hello"), "not a state file"),
        (edited(b'format":"1"', b'format":"2"'), "has format 2. Upgrade"),
        (edited(b"'key'", b"'lid'"), r"lacks state\['key'\], adds state\['lid'\]"),
        (edited(b"[1000,3]", b"[3,1000]"), r"F32\[3, 1000\] for state\['position'\]"),
        (edited(b'"U32"', b'"I32"'), "has I32"),
        (flip_a_bit, "is damaged: its checksum does not match"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(artifact, saved, damage, message):
    damage(saved)
    module = artifact.load()
    with pytest.raises(ij.ArtifactError, match=f"state.safetensors.*{message}"):
        ij.load_state(module, saved)
    assert_close(module.step(), artifact.load().step(), 0)


def test_equal_states_are_equal_files(artifact, saved):
    module, before = artifact.load(), saved.read_bytes()
    ij.load_state(module, saved)
    for _ in range(12):
        ij.save_state(module, saved)
        assert saved.read_bytes() == before


def test_a_save_without_room_or_over_the_weights_changes_nothing(artifact, saved):
    module, before, limits = (
        artifact.load(),
        saved.read_bytes(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(ij.ArtifactError, match="cannot be written"):
            ij.save_state(module, saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(ij.ArtifactError, match="module's file"):
        ij.save_state(module, saved.with_suffix(".irpa"))
    with pytest.raises(ij.SignatureError, match="not Artifact"):
        ij.save_state(artifact, saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


def test_an_artifact_goes_to_a_worker_without_jax(artifact, tmp_path):
    (tmp_path / "artifact").write_bytes(pickle.dumps(artifact))
    code = "import pickle; print(pickle.load(open(sys.argv[1], 'rb')).load().step().tolist())"
    run = run_python(code, tmp_path / "artifact", without=["jax", "iree.compiler"])
    assert (run.stderr, run.stdout) == ("", f"{artifact.load().step().tolist()}\n")


def test_an_artifact_keeps_the_weights_that_it_was_exported_with():
    w = normal(4)
    artifact, expected = ij.export(lambda x: x * w, w, weights="external"), w * 2
    w[:] = 0
    assert_close(artifact.load()(np.full(4, 2.0)), expected)


@pytest.mark.conformance
def test_memory_is_flat_over_many_calls(tmp_path):
    ij.export(lambda x: {"y": x + 1}, ij.like(normal(4), shape="n")).save(tmp_path / "m.vmfb")
    code = """
        import numpy as np, iree.jax as ij
        module, peaks = ij.load(sys.argv[1], "local-sync"), []
        for count in (5_000, 100_000):
            for turn in range(count):
                module(np.ones(1 + turn % 500, "f4"))
            peaks.append(int(open("/proc/self/statm").read().split()[1]) * 4)
        print(peaks[1] - peaks[0])
    """
    assert int(run_python(code, tmp_path / "m.vmfb").stdout) < 500  # KiB
