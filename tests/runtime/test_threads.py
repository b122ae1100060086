"""How many workers a module gets, and which of its calls overlap."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij
from iree.jax.runtime import threads
from iree.jax.runtime.calls import Caller

from helpers import assert_close, normal, run_python

X, WEIGHT = normal(256, 512), normal(512, 512, seed=1)


class Counter(ij.Program):
    pair = jnp.zeros(2)

    def add(self):
        self.pair += 1

    def read(self, x=ij.like(X)):
        return self.pair + 0 * (x @ WEIGHT).sum()


@pytest.fixture(scope="module")
def layer():
    return ij.export(lambda x: x @ WEIGHT, X, weights="external")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Eight cores of two threads each, and a function that writes files of the cgroups."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    write({f"cpu{n}/topology/thread_siblings_list": f"{n % 8},{n % 8 + 8}" for n in range(16)})
    for name, path in {"_CPUS": "", "_CGROUPS": "groups", "_MEMBERSHIP": "member"}.items():
        monkeypatch.setattr(threads, name, tmp_path / path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.delenv(threads.VARIABLE, raising=False)
    return write


VERSION_1 = {"member": "3:memory:/x\n1:cpu,cpuacct:/job", "groups/cpu/cpu.cfs_period_us": "1000"}


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({}, 8),
        ({"member": "0::/", "groups/cpu.max": "max 100000"}, 8),
        ({"member": "0::/", "groups/cpu.max": "250000 100000"}, 3),
        ({"member": "0::/a/b", "groups/a/cpu.max": "20 100", "groups/a/b/cpu.max": "400 100"}, 1),
        (VERSION_1 | {"groups/cpu/cpu.cfs_quota_us": "-1"}, 8),
        (VERSION_1 | {"groups/cpu/cpu.cfs_quota_us": "2000"}, 2),
    ],
)
def test_the_default_respects_the_cgroup(machine, files, count):
    machine(files)
    assert threads.count() == count


def test_the_argument_comes_before_the_variable_and_that_before_affinity(machine, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 8, 1})
    assert threads.count() == 2
    monkeypatch.setenv(threads.VARIABLE, "5")
    assert (threads.count(), threads.count(np.int64(3))) == (5, 3)


@pytest.mark.parametrize("wrong", [0, -1, 1.5, "two", True])
def test_a_wrong_count_is_named(layer, wrong, monkeypatch):
    with pytest.raises(ij.Error, match=f"threads is {wrong!r}"):
        layer.load(threads=wrong)
    monkeypatch.setenv(threads.VARIABLE, str(wrong))
    with pytest.raises(ij.Error, match=f"IREE_JAX_THREADS is '{wrong}'"):
        layer.load()


def test_a_module_has_so_many_workers_and_none_is_pinned(layer, tmp_path):
    layer.save(tmp_path / "m.vmfb")
    code = """
        import os, pathlib, time, numpy as np, iree.jax as ij
        tasks = pathlib.Path("/proc/self/task")
        earlier, inherited = set(tasks.iterdir()), (tasks / str(os.getpid()) / "comm").read_text()
        for count in (1, 3):
            ij.load(sys.argv[1], threads=count)(np.ones((256, 512), "f4"))
            started = set(tasks.iterdir()) - earlier
            # A thread names itself when it first runs, and a call does not wait for all to do so.
            while any((x / "comm").read_text() == inherited for x in started):
                time.sleep(0.001)
            workers = [int(x.name) for x in started if "worker" in (x / "comm").read_text()]
            assert all(os.sched_getaffinity(x) == os.sched_getaffinity(0) for x in workers)
            print(len(workers))
    """
    run = run_python(code, tmp_path / "m.vmfb", timeout=120)
    assert (run.stderr, run.stdout.split()) == ("", ["0", "3"])


def meet(monkeypatch, name, *calls):
    """Makes calls of which none ends before the next has begun."""
    call, begun, all_begun = Caller.call, threading.Semaphore(0), threading.Barrier(len(calls))

    def waiting(caller, arrays):
        if caller._name == name:
            begun.release()
            all_begun.wait(60)
        return call(caller, arrays)

    with monkeypatch.context() as patch, ThreadPoolExecutor(len(calls)) as pool:
        patch.setattr(Caller, "call", waiting)
        futures = [(pool.submit(x), begun.acquire(timeout=60))[0] for x in calls]
        return [future.result() for future in futures]


@pytest.mark.parametrize("count", [1, 2])
def test_calls_without_state_overlap(layer, count, monkeypatch):
    module = layer.load(threads=count)
    results = meet(monkeypatch, "main", lambda: module(X), lambda: module(-X))
    assert_close(results, [X @ WEIGHT, -X @ WEIGHT], 1e-3)


def test_readers_see_each_write_whole_and_no_write_is_lost():
    module = ij.export(Counter).load(threads=1)

    def work(_):
        seen = 0
        for _ in range(50):
            module.add()
            for _ in range(3):
                first, second = module.read(X)
                assert first == second >= seen + 1
            seen = first

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert module.read(X).tolist() == [150, 150]


def test_readers_of_a_state_overlap(monkeypatch):
    module = ij.export(Counter).load(threads=1)
    results = meet(monkeypatch, "read", *[lambda: module.read(X)] * 2)
    assert [x.tolist() for x in results] == [[0, 0]] * 2


@pytest.mark.parametrize("weights", ["embedded", "external"])
def test_overlapping_calls_share_their_weights(weights, tmp_path):
    large, x = normal(2048, 2048), normal(64, 2048)
    ij.export(lambda x: x @ large, x, weights=weights).save(tmp_path / "m.vmfb")
    code = """
        import concurrent.futures, numpy as np, psutil, iree.jax as ij
        module, x = ij.load(sys.argv[1], threads=1), np.ones((64, 2048), "f4")
        module(x)
        before = psutil.Process().memory_info().rss
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda _: module(x).sum(), range(20)))
        assert any(replica.context for replica in vars(module)["$backing"]._replicas)
        assert psutil.Process().memory_info().rss - before < 2**23
    """
    run = run_python(code, tmp_path / "m.vmfb")
    assert (run.returncode, run.stderr) == (0, "")
