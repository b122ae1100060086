"""What killed writers leave is cleared, and a disk without room is one of our errors."""

import contextlib
import errno
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij
from iree.jax.compiler.toolchain import cache
from iree.jax.format import files, locks

from helpers import normal

W = normal(64, 256)


class Total(ij.Program):
    total = jnp.asarray(W)

    def add(self):
        self.total += 1


@contextlib.contextmanager
def writer_in(folder):
    """A process in the middle of a save, which is killed after the block."""
    code = """if True:
        import pathlib, sys
        from iree.jax.format import files
        with files.replacing(pathlib.Path(sys.argv[1], "other")) as draft:
            draft.write_text("theirs")
            print(flush=True)
            input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, folder], **pipes) as child:
        child.stdout.readline()
        yield child
        child.kill()


def hidden(folder):
    return [path.name for path in folder.iterdir() if path.name.startswith(".")]


@pytest.fixture(params=["state", "embedded", "external", "c"])
def save(request):
    if request.param == "state":
        module = ij.export(Total).load()
        return lambda folder: ij.save_state(module, folder / "m.safetensors")
    if request.param == "c":
        return lambda folder: ij.export_c(Total, path=folder / "m", weights="external")
    artifact = ij.export(Total, weights=request.param)
    return lambda folder: artifact.save(folder / "m.vmfb")


def test_a_save_clears_a_killed_writers_draft_but_not_a_live_ones(save, tmp_path):
    with writer_in(tmp_path) as live:
        with writer_in(tmp_path):
            assert len(hidden(tmp_path)) == 2
        save(tmp_path)
        assert len(hidden(tmp_path)) == 1
        live.communicate(b"\n")
    assert (hidden(tmp_path), (tmp_path / "other").read_text()) == ([], "theirs")


def test_the_cache_clears_drafts_too(tmp_path, monkeypatch):
    monkeypatch.setenv("IREE_JAX_CACHE_DIR", str(tmp_path))
    cache.folder().mkdir()
    with writer_in(cache.folder()):
        pass
    cache.put("key", b"entry")
    assert os.listdir(cache.folder()) == ["key"]  # noqa: PTH208


def test_only_drafts_are_cleared_and_those_without_a_lock_by_their_age(tmp_path):
    old, fresh, foreign = ".a.0123456789ab.tmp", ".b.0123456789ab.tmp", ".notes.tmp"
    for name in (old, fresh, foreign):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, 2 * (time.time() - 2 * 86400 * (name != fresh),))
    (tmp_path / "kept").mkdir()
    (link := tmp_path / ".iree-jax.0123456789ab.tmp").symlink_to("kept")
    files.write_atomically(tmp_path / "file", b"")
    assert sorted(hidden(tmp_path)) == [fresh, link.name, foreign]
    assert not any((tmp_path / "kept").iterdir())


def test_without_locks_a_save_works_and_takes_no_draft_for_abandoned(tmp_path, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(locks, "claim", refuse)
    with files.replacing(tmp_path / "first") as draft:
        draft.write_text("1")
        files.write_atomically(tmp_path / "second", b"2")
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["1", "2"]


def test_writers_that_race_clear_nothing_of_each_other(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: files.write_atomically(tmp_path / str(n % 4), b"x"), range(400)))
    assert sorted(path.name for path in tmp_path.iterdir()) == list("0123")


@contextlib.contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_save_without_room_names_the_file_and_the_cause_and_changes_nothing(save, tmp_path):
    save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    message = rf"{tmp_path}/m\S* cannot be written: .*File too large"
    with pytest.raises(ij.ArtifactError, match=message), files_of_at_most(50_000):
        save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("size", [100, 3000], ids=["our own file", "the compiler's"])
def test_a_compile_without_room_says_so(size, tmp_path, monkeypatch):
    monkeypatch.setenv("IREE_JAX_CACHE_DIR", str(tmp_path))
    message = r"A temporary file in \S+ cannot be written: File too large"
    with pytest.raises(ij.ArtifactError, match=message), files_of_at_most(size):
        ij.export(jnp.negative, np.ones(3, np.float32), target=ij.Target(cpu="generic"))
