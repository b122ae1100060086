"""Damaged weights, odd paths and a lack of memory: each works, or is one of our errors."""

import os
import shutil
import threading

import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij
from iree.jax.cli import main
from iree.jax.format import envelope
from iree.jax.format.arrays import kept
from iree.jax.runtime import weights

from helpers import ROOT, run_python

ONES = np.ones(64, np.float32)


@pytest.fixture
def saved(versions, tmp_path):
    versions[1].save(tmp_path / "model.vmfb")
    return tmp_path / "model.vmfb"


def flip_in(path, array):
    data = bytearray(path.read_bytes())
    data[data.index(array.tobytes())] ^= 1
    path.write_bytes(data)


def test_weights_are_checked_unless_that_is_turned_off(versions, saved, capsys):
    command = ["run", str(saved), str(ONES.tolist())]
    assert main([*command, "--check-weights"]) == 0
    flip_in(saved.with_suffix(".irpa"), kept(next(iter(versions[1]._weights.values()))))
    with pytest.raises(ij.ArtifactError, match=r"model\.irpa is damaged: its checksum"):
        ij.load(saved)
    assert main(command) == 1
    assert "model.irpa is damaged" in capsys.readouterr().err
    assert ij.load(saved, check_weights=False)(ONES)[0] == 1
    assert main([*command, "--no-check-weights"]) == 0


@pytest.mark.parametrize("threads", [1, 3])
def test_every_piece_of_large_weights_is_checked_in_its_place(threads, tmp_path):
    piece, path = 2**22, tmp_path / "m.vmfb"
    table = np.random.default_rng(0).integers(0, 256, 2 * piece + 77, np.uint8)
    ij.export(lambda i: jnp.asarray(table)[i], 0, weights="external").save(path)
    assert ij.load(path, threads=threads)(-1) == table[-1]
    whole = path.with_suffix(".irpa").read_bytes()
    before, _, after = whole.partition(table.tobytes())
    damaged = [np.concatenate([np.roll(table[: 2 * piece], piece), table[2 * piece :]])]
    damaged += [table ^ (np.arange(table.size) == i) for i in (0, piece - 1, piece, table.size - 1)]
    for data in damaged:
        path.with_suffix(".irpa").write_bytes(before + data.tobytes() + after)
        with pytest.raises(ij.ArtifactError, match="its checksum does not match"):
            ij.load(path, threads=threads)


@pytest.mark.parametrize("folder", ["format1", "checksum"])
def test_stored_weights_are_checked_by_the_hash_that_they_have(folder, tmp_path):
    module = shutil.copytree(ROOT / "tests/fixtures" / folder, tmp_path / "old") / "counter.vmfb"
    manifest, id_ = envelope.unseal(module.read_bytes(), "")
    assert len(weights.open_beside(module, manifest.weights, id_))
    flip_in(module.with_suffix(".irpa"), np.float32([1, 2, 3]))
    with pytest.raises(ij.ArtifactError, match="its checksum does not match"):
        ij.load(module)


def test_no_damage_to_the_header_of_the_weights_crashes_or_changes_the_answer(saved):
    code = """
        import numpy as np, pathlib, iree.jax as ij
        path = pathlib.Path(sys.argv[1]).with_suffix(".irpa")
        whole, seen = path.read_bytes(), set()
        for i in range(whole.index(b"checksum") + 8):
            for damage in (*(bytes([whole[i] ^ bit]) for bit in (1, 64, 128)), b"\\xff" * 8):
                with path.open("rb+") as file:
                    file.write(whole[:i] + damage + whole[i + len(damage) :])
                try:
                    seen.update(ij.load(sys.argv[1])(np.ones(64)).tolist())
                except ij.ArtifactError:
                    seen.add("refused")
        print(*sorted(map(str, seen)))
    """
    run = run_python(code, saved)
    assert (run.stderr, run.stdout) == ("", "1.0 refused\n")


def test_running_out_of_memory(tmp_path):
    rows = ij.like(ONES, shape="n")
    ij.export(lambda x: 2 * [x[:, None] * x], rows).save(tmp_path / "outer.vmfb")
    code = """
        import resource, numpy as np, iree.jax as ij
        modules = [ij.load(sys.argv[1], device) for device in ("local-sync", "local-task")]
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 400 * 2**20,) * 2)
        # No room for: an argument, its conversion, a result, and the copy of a result.
        cases = ("f4", 2**30), ("f8", 2**30), ("f4", 2**15), ("f4", 2**13)
        for module in modules:
            for dtype, size in cases:
                try:
                    module(np.broadcast_to(np.ones((), dtype), size))
                except ij.Error as error:
                    is_builtin = isinstance(error, MemoryError) and isinstance(error, RuntimeError)
                    print(is_builtin, str(error).partition(":")[0], module([3.0])[0][0, 0])
    """
    run = run_python(code, tmp_path / "outer.vmfb")
    assert (run.stderr, run.stdout) == ("", "True main() ran out of memory 9.0\n" * 8)


@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9"), "a=b [*]", "n" * 200])
def test_any_name_works(versions, tmp_path, name, capsys):
    path = tmp_path / name / f"{name}.vmfb"
    versions[1].save(path)
    module = ij.load(os.fsencode(path))
    assert module(ONES)[0] == 1
    ij.save_state(module, path.with_suffix(".state"))
    ij.load_state(module, path.with_suffix(".state"))
    assert ij.profile(path, "main", {"x": ONES})
    assert main(["inspect", str(path)]) == 0
    assert ".irpa" in capsys.readouterr().out


@pytest.fixture(params=["load", "inspect", "profile", "save", "save_state", "load_state"])
def use_path(request, versions):
    module = versions[0].load()
    return {
        "load": ij.load,
        "inspect": ij.inspect,
        "profile": lambda path: ij.profile(path, "main", {}),
        "save": versions[0].save,
        "save_state": lambda path: ij.save_state(module, path),
        "load_state": lambda path: ij.load_state(module, path),
    }[request.param]


def test_what_cannot_be_a_file_is_refused(use_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, builtin in [
        (None, TypeError),
        (3, TypeError),
        ("a\0b", ValueError),
        ("\ud800", ValueError),
    ]:
        with pytest.raises(ij.Error) as raised:
            use_path(path)
        assert isinstance(raised.value, builtin)
    os.mkfifo("pipe")
    for path in ("", tmp_path, "pipe", "pipe/inside", "n" * 300):
        with pytest.raises(ij.ArtifactError):
            use_path(path)
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_weights_that_are_no_file(versions, saved, make):
    saved.with_suffix(".irpa").unlink()
    make(saved.with_suffix(".irpa"))
    with pytest.raises(ij.ArtifactError, match=r"model\.irpa cannot be read"):
        ij.load(saved)
    with pytest.raises(ij.ArtifactError, match=r"model\.irpa is not a regular file"):
        versions[0].save(saved)


def test_a_module_is_read_from_a_pipe(saved):
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"), os.fdopen(writer, "wb") as file:
        sender = threading.Thread(target=lambda: (file.write(saved.read_bytes()), file.close()))
        sender.start()
        assert list(ij.inspect(f"/dev/fd/{reader}").procedures) == ["main"]
        sender.join()


def test_a_long_list_on_the_command_line_is_not_taken_for_a_file(saved):
    assert main(["run", str(saved), f"x={ONES.tolist()}"]) == 0
