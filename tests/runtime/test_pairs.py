"""A module stays with its weights: beside other modules, behind links, and among other savers."""

import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import iree.jax as ij
from iree.jax.cgen import files as c_files
from iree.jax.format import envelope, files

from helpers import run_python

ONES = np.ones(64, np.float32)


def version_at(path):
    return ij.load(path)(ONES)[0]


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def save_as_before(artifact, path):
    """Earlier releases named the weights by replacing any suffix."""
    artifact.save(path.with_name("draft.vmfb"))
    path.with_name("draft.vmfb").rename(path)
    path.with_name("draft.irpa").rename(path.with_suffix(".irpa"))


@pytest.mark.parametrize(
    "names",
    [
        ("model.v1", "model.v2"),
        ("model", "model.vmfb"),
        ("model.vmfb", "model"),
        ("model.v1", "model.v1.vmfb"),
        ("model." + "a" * 32 + ".vmfb", "model.vmfb"),
    ],
)
def test_modules_with_like_names_keep_their_own_weights(versions, tmp_path, names):
    first, second = (tmp_path / name for name in names)
    versions[0].save(first)
    versions[1].save(second)
    assert (ij.load(first)(ONES)[0], ij.load(second)(ONES)[0]) == (0, 1)
    versions[2].save(first)
    assert (version_at(first), version_at(second)) == (2, 1)
    used = {path: Path(ij.inspect(path).weights_file) for path in (first, second)}
    assert set(tmp_path.iterdir()) == {*used, *used.values()}
    assert all(used[path] == path.with_suffix(".irpa") for path in used if path.suffix == ".vmfb")


@pytest.mark.parametrize("name", ["model.v2", "model.vmfb", "model"])
def test_a_save_spares_the_weights_of_an_earlier_release(versions, tmp_path, name):
    save_as_before(versions[0], tmp_path / "model.v1")
    assert ij.inspect(tmp_path / "model.v1").weights_file == str(tmp_path / "model.irpa")
    for n in (1, 2):
        versions[n].save(tmp_path / name)
        assert [ij.load(tmp_path / x)(ONES)[0] for x in ("model.v1", name)] == [0, n]


def test_a_module_that_is_given_another_suffix_still_loads(versions, tmp_path):
    versions[0].save(tmp_path / "model.vmfb")
    versions[1].save(tmp_path / "model.new")
    assert version_at((tmp_path / "model.new").replace(tmp_path / "model.vmfb")) == 1


def test_a_save_removes_what_a_stopped_one_left(versions, tmp_path, monkeypatch):
    path, replace = tmp_path / "model.vmfb", os.replace

    def stop_at_the_module(source, target):
        if target == path:
            raise KeyboardInterrupt
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", stop_at_the_module)
        versions[0].save(path)
    assert len(names_in(tmp_path)) == 1
    versions[1].save(path)
    assert names_in(tmp_path) == ["model.irpa", "model.vmfb"]


def test_links_lead_to_the_weights(versions, tmp_path):
    versions[1].save(tmp_path / "blobs/model.vmfb")
    (current := tmp_path / "current.vmfb").symlink_to("blobs/model.vmfb")
    assert ij.load(current)(ONES)[0] == 1
    assert ij.inspect(current).weights_file == str(tmp_path / "blobs/model.irpa")

    # As in Hugging Face's cache, where only the link in the middle has the weights beside it.
    (tmp_path / "snapshot").mkdir()
    for name, blob in {"model.vmfb": "51f0", "model.irpa": "c3a9"}.items():
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    current.unlink()
    current.symlink_to("snapshot/model.vmfb")
    assert version_at(current) == version_at(tmp_path / "snapshot/model.vmfb") == 1
    assert ij.profile(current, "main", {"x": ONES})

    blobs = {path: path.read_bytes() for path in (tmp_path / "blobs").iterdir()}
    versions[2].save(tmp_path / "snapshot/model.vmfb")
    assert version_at(current) == 2
    assert {path: path.read_bytes() for path in (tmp_path / "blobs").iterdir()} == blobs


def test_a_load_that_a_save_overtakes_gets_the_new_version(versions, tmp_path, monkeypatch):
    versions[0].save(path := tmp_path / "model.vmfb")
    unseal, later = envelope.unseal, [versions[2], versions[1]]

    def save_meanwhile(*args):
        if later:
            later.pop().save(path)
        return unseal(*args)

    monkeypatch.setattr(envelope, "unseal", save_meanwhile)
    assert ij.load(path)(ONES)[0] == 2


@pytest.fixture
def overtaking(monkeypatch):
    """Runs two writers, the second while the first pauses after replacing a file called `name`."""

    def run(first, second, name):
        replace, others = os.replace, []

        def pause(source, target):
            replace(source, target)
            if Path(target).name == name and not others:
                others.append(threading.Thread(target=second))
                others[0].start()
                # It ends sooner only if nothing holds it back.
                others[0].join(0.3)

        monkeypatch.setattr(os, "replace", pause)
        first()
        others[0].join()

    return run


def test_a_save_waits_for_one_that_is_half_done(versions, tmp_path, overtaking):
    path = tmp_path / "model.vmfb"
    overtaking(lambda: versions[0].save(path), lambda: versions[1].save(path), path.name)
    assert ij.load(path)(ONES)[0] == 1
    assert names_in(tmp_path) == ["model.irpa", "model.vmfb"]


def test_a_folder_of_texts_and_a_module_is_one_writers(versions, tmp_path, overtaking):
    def write(n):
        with files.replacing_texts(tmp_path, {"version": str(n)}):
            versions[n].save(tmp_path / "model.vmfb")

    overtaking(lambda: write(0), lambda: write(1), "model.irpa")
    assert ij.load(tmp_path / "model.vmfb")(ONES)[0] == int((tmp_path / "version").read_text())


def test_a_c_library_is_one_writers(tmp_path, overtaking, monkeypatch):
    write, written = c_files.write, []
    monkeypatch.setattr(c_files, "write", lambda *args: written.append(args))
    for w in (ONES.cumsum(), -ONES.cumsum()):
        ij.export_c(lambda x, w=w: x * w, ONES, path=tmp_path / "out/model", weights="external")
    overtaking(lambda: write(*written[0]), lambda: write(*written[1]), "model.cmake")
    raced = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    write(*written[1])
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == raced


def test_readers_among_saving_processes_see_whole_versions(versions, tmp_path):
    (tmp_path / "artifacts").write_bytes(pickle.dumps(versions[:2]))
    versions[0].save(path := tmp_path / "out/model.vmfb")
    code = """
        import pickle
        artifact = pickle.load(open(sys.argv[1], "rb"))[int(sys.argv[3])]
        for _ in range(60):
            artifact.save(sys.argv[2])
    """
    with ThreadPoolExecutor() as pool:
        savers = [pool.submit(run_python, code, tmp_path / "artifacts", path, n) for n in (0, 1)]
        while not all(saver.done() for saver in savers):
            assert ij.load(path)(ONES)[0] in (0, 1)
    assert [saver.result().stderr for saver in savers] == ["", ""]
    assert ij.load(path)(ONES)[0] in (0, 1)
    assert names_in(path.parent) == ["model.irpa", "model.vmfb"]
