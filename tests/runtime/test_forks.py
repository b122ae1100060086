"""What a forked child can do with modules. Each must also exit, or its alarm ends it."""

import pickle
import textwrap

import numpy as np
import pytest

import iree.jax as ij

from helpers import needs_vulkan, run_python

PRELUDE = """
import os, pickle, signal, threading, warnings
import numpy as np
import iree.jax as ij

warnings.simplefilter("ignore")  # Python and JAX warn of any fork beside threads.
os.chdir(sys.argv[1])
ones = np.ones(64, np.float32)

def in_child(name, work, exit=sys.exit):
    if not os.fork():
        signal.alarm(20)
        try:
            outcome = work()
        except ij.Error as error:
            outcome = "refused" if "fork()" in str(error) else error
        print(name, outcome, sep=": ", flush=True)
        exit(0)
    assert os.wait()[1] == 0, name

def while_held(lock, fork):
    held, done = threading.Event(), threading.Event()
    def hold():
        with lock:
            held.set(), done.wait()
    threading.Thread(target=hold, daemon=True).start()
    held.wait(), fork(), done.set()

def lock_of(module):
    return vars(module)["$backing"]._turn
"""


class Counter(ij.Program):
    count = np.int32(0)

    def step(self):
        self.count += 1
        return self.count


def outcomes(code, folder):
    run = run_python(PRELUDE + textwrap.dedent(code), folder)
    assert (run.returncode, run.stderr) == (0, "")
    return dict(line.split(": ", 1) for line in run.stdout.splitlines())


def test_modules_in_a_child(versions, tmp_path):
    versions[2].save(tmp_path / "pure.vmfb")
    (tmp_path / "artifact").write_bytes(pickle.dumps(versions[1]))
    ij.export(Counter).save(tmp_path / "counter.vmfb")
    code = """
        fresh = lambda: ij.load("pure.vmfb", "local-task")(ones)[0]
        ij.devices()
        in_child("load after devices", fresh)

        pure = ij.load("pure.vmfb", "local-task")
        in_memory = pickle.load(open("artifact", "rb")).load("local-task")
        used, unused = (ij.load("counter.vmfb", "local-task") for _ in range(2))
        unthreaded = ij.load("counter.vmfb", "local-sync")
        pure(ones), used.step(), unthreaded.step(), ij.save_state(used, "one")

        in_child("exit", lambda: None)
        in_child("load", fresh)
        in_child("stateless", lambda: pure(ones)[0] + in_memory(ones)[0])
        in_child("grandchild", lambda: (pure(ones), in_child("in it", lambda: pure(ones)[0]))[1])
        in_child("first state", unused.step)
        in_child("no workers", unthreaded.step)
        in_child("lost state", used.step)
        in_child("save_state", lambda: ij.save_state(used, "lost"))
        in_child("load_state", lambda: ij.load_state(used, "one") or used.step())
        while_held(lock_of(pure), lambda: in_child("held", lambda: pure(ones)[0] + fresh()))
        while_held(lock_of(unthreaded), lambda: in_child("held state", unthreaded.step))
        print("parent:", used.step(), unthreaded.step(), pure(ones)[0])
    """
    assert outcomes(code, tmp_path) == {
        "load after devices": "2.0",
        "exit": "None",
        "load": "2.0",
        "stateless": "3.0",
        "in it": "2.0",
        "grandchild": "None",
        "first state": "1",
        "no workers": "2",
        "lost state": "refused",
        "save_state": "refused",
        "load_state": "2",
        "held": "4.0",
        "held state": "refused",
        "parent": "2 2 2.0",
    }


def test_an_instance_in_a_child(tmp_path):
    code = """
        class Counter(ij.Program):
            count = np.int32(0)

            def step(self):
                self.count += 1
                return self.count

        counter = Counter()
        counter.step()
        # As multiprocessing does. JAX crashes when it frees an inherited backend.
        in_child("idle", counter.step, os._exit)
        while_held(lock_of(counter), lambda: in_child("held", counter.step, os._exit))
    """
    assert outcomes(code, tmp_path) == {"idle": "2", "held": "refused"}


@needs_vulkan
@pytest.mark.conformance
def test_a_gpu_serves_a_child_only_if_the_parent_left_it_alone(tmp_path):
    ij.export(Counter, target="vulkan").save(tmp_path / "counter.vmfb")
    code = """
        ij.devices()
        in_child("untouched", lambda: ij.load("counter.vmfb").step())
        counter = ij.load("counter.vmfb")
        in_child("inherited", counter.step)
        in_child("fresh", lambda: ij.load("counter.vmfb"))
        in_child("listed", lambda: "vulkan" in ij.devices())
    """
    expected = {"untouched": "1", "inherited": "refused", "fresh": "refused", "listed": "False"}
    assert outcomes(code, tmp_path) == expected
