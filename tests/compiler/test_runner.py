"""The runner of a CPU's module, and the cache of kernels that it is linked with."""

import iree.runtime as rt
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.compiler.toolchain import objects
from iree.jax.format import frames

from helpers import assert_close, assert_matches_jax, normal, run_python


def test_a_kernel_is_compiled_once_for_all_modules(empty_cache, monkeypatch):
    batches = []

    def compile_(machine, missing, original=objects._compile):
        batches.append([source.label.partition("_")[0] for source in missing.values()])
        return original(machine, missing)

    monkeypatch.setattr(objects, "_compile", compile_)
    x, w = normal(2048, 256), normal(256, 256)
    for activation in (jnp.tanh, jnp.abs):
        assert_matches_jax(lambda x, f=activation: f(jnp.sort(x @ w)), x, tolerance=1e-4)
    assert {"runner", "matmul", "map"} < set(batches[0])
    assert batches[1:] == [["map"]]


@pytest.mark.parametrize("threads", [2, 3, 17, 70])
def test_any_number_of_threads_share_launches_and_return_after_a_pause(threads):
    def program(x):
        def step(_, x):
            # It has one thread, and takes long enough for the others to leave.
            scale = lax.fori_loop(0, 300_000, lambda _, s: s * 0.5 + 0.25, x[0])
            return (x + jnp.flip(x)) * scale + 1

        return lax.fori_loop(0, 4, step, x)

    x = normal(2**21 + 5)
    module = ij.export(program, x).load(threads=threads)
    for _ in range(2):
        assert_close(module(x), program(x))


def test_a_procedure_takes_more_arrays_than_a_dispatch_binds():
    arrays = [normal(3, seed=seed) for seed in range(75)]
    assert_matches_jax(lambda xs: xs[::-1], arrays)


def test_a_routine_that_the_cpu_lacks_is_linked_in():
    x, y = normal(100) * 50, np.float32(0.7)
    assert_matches_jax(lax.rem, x, y, tolerance=0)


def test_a_procedure_may_have_the_name_of_a_part_of_the_host_code():
    class Runner(ij.Program):
        frame = jnp.ones(3)

        def run(self):
            self.frame += 1

        def allocate(self):
            return self.frame

    module = ij.export(Runner).load()
    module.run()
    assert_close(module.allocate(), np.full(3, 2, np.float32))


def test_what_is_bound_ahead_outlasts_a_pause(tmp_path, monkeypatch):
    def program(xs, large):
        tops = large.max(1)
        scale = lax.fori_loop(0, 3_000_000, lambda _, s: s * 0.5 + 1, tops[0])
        return [x + 1 for x in xs], (large * tops[:, None] * scale).max(1)

    # The arena is the last of many bindings. The C library overwrites it once it is freed.
    monkeypatch.setenv("MALLOC_PERTURB_", "1")
    xs, large = [normal(3, seed=seed) for seed in range(8)], np.ones((500, 5000), np.float32)
    ij.export(lambda *x: program(x[1:], x[0]), large, *xs).save(tmp_path / "m.vmfb")
    code = """
        import numpy as np, iree.jax as ij
        module = ij.load(sys.argv[1], threads=2)
        print({float(x) for x in module(np.ones((500, 5000), "f4"), *np.ones((8, 3), "f4"))[1]})
    """
    assert run_python(code, tmp_path / "m.vmfb").stdout == "{2.0}\n"


def team_of_last_call(module):
    return vars(module)["$backing"].context.flags.memory.cast("q")[frames.TEAM]


def test_each_call_decides_from_its_sizes_whether_to_wake_the_workers():
    class Accumulator(ij.Program):
        total = jnp.zeros(2**15)

        def add(self, x=ij.like(normal(1, 8), shape="n, 8")):
            self.total += x[0, 0]
            return jnp.tanh(x) + self.total[-1]

    module, total = ij.export(Accumulator).load(threads=2), 0
    for rows, team in [(3, 1), (2**20, 2), (3, 1), (5, 1), (2**12, 1), (2**20, 2), (3, 1)]:
        x = normal(rows, 8)
        total += x[0, 0]
        assert_close(module.add(x), np.tanh(x) + total)
        assert team_of_last_call(module) == team


def test_the_arena_of_a_short_call_outlasts_its_binding(tmp_path, monkeypatch):
    def program(x, *others):
        return [y + 1 for y in others], jnp.sort(jnp.sort(x, 0) * 2, 1)

    monkeypatch.setenv("MALLOC_PERTURB_", "1")
    x = np.ones((50, 50), np.float32)
    ij.export(program, x, *np.ones((8, 3), np.float32)).save(tmp_path / "m.vmfb")
    code = """
        import numpy as np, iree.jax as ij
        module, others = ij.load(sys.argv[1]), np.ones((8, 3), "f4")
        print({float(module(np.ones((50, 50), "f4"), *others)[1].sum()) for _ in range(3)})
    """
    assert run_python(code, tmp_path / "m.vmfb").stdout == "{5000.0}\n"


def test_a_host_need_not_lend_a_device(tmp_path):
    ij.export(jnp.tanh, ij.like(normal(1), shape="n")).save(tmp_path / "m.vmfb")
    module = rt.load_vm_flatbuffer((tmp_path / "m.vmfb").read_bytes(), driver="local-task")
    for x in (normal(3), normal(2**15), normal(2**22)):
        assert_close(module.main(x).to_host(), np.tanh(x))
