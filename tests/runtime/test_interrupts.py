"""Ctrl-C ends a loop, and a call returns only when its work is done."""

import os
import signal
import socket
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.format import stops
from iree.jax.runtime import interrupts

from helpers import assert_close, kernels_of, normal, on_iree, run_python

DRIVERS = ["local-sync", "local-task"]
SMALL, MEDIUM, LARGE = (np.ones(size, np.float32) for size in (4, 40_000, 2_500_000))


def climb(x, limit):
    """With an infinite limit, it never ends."""
    return lax.while_loop(lambda y: y[0] < limit, lambda y: jnp.minimum(y + 1, 9), x)


def nested(x, limit):
    return lax.fori_loop(0, 3, lambda _, y: climb(y, limit) - 1, x)


def counted(x, limit):
    step = lambda _, y: lax.fori_loop(0, 2**30, lambda _, z: jnp.sin(z), y)  # noqa: E731
    return lax.cond(limit > 9, lambda: lax.fori_loop(0, 2**30, step, x), lambda: x)


def with_many_arrays(x, limit):
    start = [x[i:] for i in range(36)]
    step = lambda ys: [jnp.minimum(y + 1, 9) for y in ys]  # noqa: E731
    return lax.while_loop(lambda ys: ys[0][0] < limit, step, start)


@pytest.fixture
def press(monkeypatch):
    """Has Ctrl-C pressed so many times, once the next call with loops has begun."""
    threads, handler = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(interrupts, "_SECONDS_OF_GRACE", 0.01)

    def send(times):
        while not interrupts._listener.call:
            time.sleep(0.001)
        for _ in range(times):
            time.sleep(0.05)
            os.kill(os.getpid(), signal.SIGINT)

    def press(times=1):
        threads.append(threading.Thread(target=send, args=[times], daemon=True))
        threads[-1].start()

    yield press
    signal.signal(signal.SIGINT, handler)
    assert signal.set_wakeup_fd(-1) == -1


@pytest.mark.parametrize(
    ("function", "x", "is_fused"),
    [
        (climb, SMALL, True),
        (climb, MEDIUM, True),
        (climb, LARGE, False),
        (nested, SMALL, True),
        (counted, SMALL, True),
        (with_many_arrays, MEDIUM[:9000], True),
    ],
    ids=["small", "medium", "host", "nested", "counted", "many arrays"],
)
def test_ctrl_c_ends_a_loop_and_the_module_goes_on(function, x, is_fused, press):
    artifact = ij.export(function, x, 5.0)
    assert ("loop" in kernels_of(artifact)) == is_fused
    for module in map(artifact.load, DRIVERS):
        for _ in range(2):
            press()
            with pytest.raises(KeyboardInterrupt):
                module(x, np.inf)
            assert_close(module(x, 5.0), jax.jit(function)(x, 5.0))


def test_a_loop_over_weights_still_runs_only_at_load():
    module = ij.export(lambda x: x + climb(jnp.asarray(normal(40_000)), 5), MEDIUM).load()
    main = vars(module)["$backing"]._code.module.lookup_function("main")
    assert stops.ATTRIBUTE not in main.reflection
    assert_close(module(MEDIUM), 1 + climb(normal(40_000), 5))


def test_an_endless_loop_over_weights_in_a_branch_is_not_run_at_load():
    def function(x):
        return lax.cond(x[0] < 0, lambda: climb(jnp.asarray(normal(40_000)), np.inf), lambda: x)

    assert_close(ij.export(function, MEDIUM).load()(MEDIUM), MEDIUM)


def test_a_function_whose_calls_were_short_still_ends_or_is_stopped(press, monkeypatch):
    monkeypatch.setattr(interrupts, "_SHORT_SECONDS", np.inf)
    monkeypatch.setattr(interrupts, "_LEASE_SECONDS", 0.002)
    count = lambda n: lax.while_loop(lambda x: x != n, lambda x: (x + 1) % 2**24, 0)  # noqa: E731
    module = ij.export(count, 1).load()
    for n in 3 * [*range(200), 2**24 - 1]:
        assert module(n) == n
    monkeypatch.setattr(interrupts, "_LEASE_SECONDS", 0.1)
    assert list(map(module, range(300))) == list(range(300))
    press()
    with pytest.raises(KeyboardInterrupt):
        module(-1)
    assert module(7) == 7


@pytest.mark.parametrize("x", [SMALL, LARGE], ids=["kernel", "host"])
def test_ctrl_c_ends_a_loop_on_the_backend(x, press):
    function, x = jax.jit(climb), on_iree(x)
    for _ in range(2):
        assert function(x, 5.0)[0] == 5
        press()
        with pytest.raises(KeyboardInterrupt):
            function(x, np.inf).block_until_ready()


class Climber(ij.Program):
    small, calls = jnp.asarray(SMALL), jnp.int32(0)
    medium = jnp.asarray(MEDIUM)

    def climb_small(self, limit=ij.like(np.float32(0))):
        self.calls += 1
        self.small = climb(self.small, limit)

    def climb_in_place(self, limit=ij.like(np.float32(0))):
        self.medium = climb(self.medium, limit)

    def read(self):
        return self.calls, self.small[0], self.medium[0]


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_stopped_call_leaves_the_state_as_it_was_or_says_that_it_is_lost(driver, press, tmp_path):
    module, path = ij.export(Climber).load(driver), tmp_path / "state.safetensors"
    module.climb_small(3), module.climb_in_place(4)
    press()
    with pytest.raises(KeyboardInterrupt):
        module.climb_small(np.inf)
    assert module.read() == (1, 3, 4)
    ij.save_state(module, path)

    press()
    with pytest.raises(KeyboardInterrupt):
        module.climb_in_place(np.inf)
    for use in (module.read, lambda: module.climb_small(5), lambda: ij.save_state(module, path)):
        with pytest.raises(ij.Error, match=r"The state is lost.*load_state"):
            use()
    ij.load_state(module, path)
    module.climb_in_place(6)
    assert module.read() == (1, 3, 6)


def test_a_programs_own_handler_runs_and_its_wakeup_socket_is_told(press):
    module, handled = ij.export(climb, SMALL, 5.0).load(), []
    signal.signal(signal.SIGINT, lambda *_: handled.append(1))
    receiver, sender = socket.socketpair()
    with receiver, sender:
        sender.setblocking(False)
        signal.set_wakeup_fd(sender.fileno())
        press(2)
        with pytest.raises(KeyboardInterrupt):
            module(SMALL, np.inf)
        assert signal.set_wakeup_fd(-1) == sender.fileno()
        assert handled and receiver.recv(8) == bytes([signal.SIGINT] * 2)
    assert module(SMALL, 5.0)[0] == 5


def test_a_process_and_its_forked_child_exit_after_ctrl_c(tmp_path):
    ij.export(climb, SMALL, 5.0).save(tmp_path / "m.vmfb")
    code = """
        import os, signal, threading, iree.jax as ij
        signal.signal(signal.SIGINT, signal.default_int_handler)
        module = ij.load(sys.argv[1], "local-task", threads=2)
        module([1] * 4, 5)
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        module([1] * 4, float("inf"))
    """
    run = run_python(code, tmp_path / "m.vmfb", timeout=60)
    assert (run.returncode, int(run.stdout)) == (-signal.SIGINT, -signal.SIGINT)
    assert run.stderr.count("\nKeyboardInterrupt\n") == 2 and "RuntimeError" not in run.stderr


W = normal(768, 768) / 28


class Sink(ij.Program):
    h = jnp.zeros_like(W)

    def nothing(self, x=ij.like(W)):
        self.h = jnp.tanh(jnp.tanh(x @ W) @ W)

    def empty(self, x=ij.like(W)):
        self.nothing(x)
        return jnp.zeros(0)

    def constant(self, x=ij.like(W)):
        self.nothing(x)
        return 1

    def same(self, x=ij.like(W)):
        self.nothing(x)
        return x


def test_no_work_is_left_when_a_call_returns():
    module = ij.export(Sink).load("local-task", threads=2)
    for call in (module.nothing, module.empty, module.constant, module.same):
        start = time.process_time()
        for _ in range(10):
            call(W)
        returned = time.process_time()
        vars(module)["$backing"].get_state()
        assert time.process_time() - returned < (returned - start) / 2
