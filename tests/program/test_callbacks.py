"""Callbacks are named imports of a module, and `jax.debug.print` prints."""

import functools
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from iree import runtime as rt
from jax import lax
from jax.experimental import io_callback

import iree.jax as ij
from iree.jax.cli import main

from helpers import assert_close, normal, run_python, slow, stock_module

X = normal(3)
ROWS = ij.like(normal(2, 3), shape="n, _")
TARGETS = ["host", *slow("vmvx")]


def lookup(x):
    return np.sin(x)


def doubled_lookup(x):
    return 2 * jax.pure_callback(lookup, x, x, vmap_method="expand_dims")


@pytest.fixture
def saved(tmp_path):
    def save(*args, **options):
        ij.export(*args, **options).save(tmp_path / "m.vmfb")
        return tmp_path / "m.vmfb"

    return save


def test_a_callback_is_the_original_or_what_is_bound(saved):
    artifact = ij.export(doubled_lookup, X)
    assert_close(artifact.load()(X), 2 * np.sin(X))
    assert_close(artifact.load(callbacks={"lookup": np.exp})(X), 2 * np.exp(X))
    assert ij.verify(doubled_lookup, X)
    code = """
        import iree.jax as ij, numpy as np
        print(ij.load(sys.argv[1], callbacks={"lookup": np.cos})(np.zeros(3)))
    """
    run = run_python(code, saved(doubled_lookup, X), without=["jax", "iree.compiler"])
    assert (run.stdout, run.stderr) == ("[2. 2. 2.]\n", "")


def test_a_missing_or_unknown_callback_is_named_at_load(saved, capsys):
    path = saved(doubled_lookup, X)
    with pytest.raises(ij.Error, match=r"needs the callback lookup\(x: float32\[3\]\) -> float32"):
        ij.load(path)
    with pytest.raises(ij.Error, match=r"no callback 'look_up'\. Its callbacks are: lookup"):
        ij.load(path, callbacks={"lookup": abs, "look_up": abs})
    with pytest.raises(ij.Error, match="expected a function"):
        ij.load(path, callbacks={"lookup": 3})
    with pytest.raises(ij.Error, match="needs the callback lookup"):
        pickle.loads(pickle.dumps(ij.export(doubled_lookup, X))).load()
    assert ij.inspect(path).callbacks["lookup"].is_required
    assert main(["inspect", str(path)]) == 0
    assert "callback lookup\n  (x: float32[3]) -> float32[3]" in capsys.readouterr().out


@pytest.mark.parametrize("target", TARGETS)
def test_effects_keep_their_order_in_loops_and_branches(target):
    log = []

    def note(label, value):
        log.append((label, int(value)))

    def count(step):
        note("count", step)
        return np.int32(len(log))

    def run(n):
        def body(step):
            odd = functools.partial(jax.debug.callback, note, "odd", step, ordered=True)
            lax.cond(step % 2 == 1, odd, lambda: None)
            io_callback(functools.partial(note, "seen"), None, 10 * step, ordered=True)
            return step + 1

        def goes_on(step):
            jax.debug.callback(note, "test", step)
            return step < n

        last = lax.while_loop(goes_on, body, 0)
        return lax.scan(lambda _, x: (_, io_callback(count, x, x)), 0, last + jnp.arange(2))[1]

    result = ij.export(run, 3, target=target).load()(2)
    loop = [("test", 0), ("seen", 0), ("test", 1), ("odd", 1), ("seen", 10), ("test", 2)]
    assert (log, result.tolist()) == ([*loop, ("count", 2), ("count", 3)], [7, 8])


@pytest.mark.parametrize("target", TARGETS)
def test_pytrees_keywords_and_every_kind_of_array(saved, target):
    arrays = {
        "complex": X * np.complex64(1 + 2j),
        "empty": np.zeros((0, 2), np.float32),
        "flags": X > 0,
        "half": X.astype(jnp.bfloat16),
        "small": np.uint8(200),
    }

    def flip(tree, *, twice):
        return {key: tree[key][::-1] if tree[key].ndim else twice[1] for key in reversed(tree)}

    def run(tree):
        return jax.pure_callback(flip, tree, tree, twice=(tree["small"], tree["small"] + 1))

    module = ij.load(saved(run, arrays, target=target), callbacks={"flip": flip})
    assert_close(module(arrays), jax.jit(run)(arrays))


@pytest.mark.parametrize("target", TARGETS)
def test_dynamic_sizes_in_arguments_and_results(target):
    def pad(x):
        return np.pad(np.hstack([x, x]).T, ((0, 0), (0, 1)))

    def stacked(x):
        return jax.pure_callback(pad, jax.ShapeDtypeStruct((6, x.shape[0] + 1), x.dtype), x) + 1

    module = ij.export(stacked, ROWS, target=target).load()
    for rows in (1, 5):
        assert_close(module(normal(rows, 3)), stacked(normal(rows, 3)))


def test_a_callback_under_vmap_and_in_a_gradient():
    @jax.custom_jvp
    def sine(x):
        return jax.pure_callback(np.sin, x, x, vmap_method="sequential")

    @sine.defjvp
    def _(primals, tangents):
        slope = jax.pure_callback(np.cos, primals[0], *primals, vmap_method="expand_dims")
        return sine(*primals), slope * tangents[0]

    report = ij.verify(jax.vmap(jax.value_and_grad(lambda x: sine(x) ** 2)), X)
    assert report, report


def test_functions_of_one_name_are_bound_apart_and_one_function_once(saved):
    def run(x):
        for scale in (2, 3, 2):
            x = jax.pure_callback(lambda y, scale=scale: y * scale, x, x)
        return x

    path = saved(run, ROWS, sizes=[{"n": 2}])
    assert list(ij.inspect(path).callbacks) == ["<lambda>", "<lambda>_2"]
    module = ij.load(path, callbacks={"<lambda>": lambda y: y + 1, "<lambda>_2": lambda y: 5 * y})
    assert [module(np.ones((n, 3)))[0, 0] for n in (2, 4)] == [11, 11]


def test_an_unbound_callback_without_results_does_nothing(saved):
    seen = []

    def report(label, value):
        seen.append((label, value.tolist()))

    def run(x):
        jax.debug.callback(report, "sum", value=(x > 0).sum())
        return x + 1

    path = saved(run, X)
    assert not ij.inspect(path).callbacks["report"].is_required
    assert_close(ij.load(path)(X), X + 1)
    assert_close(ij.load(path, callbacks={"report": report})(X), X + 1)
    assert seen == [("sum", int((X > 0).sum()))]


def log_total(total):
    return total


class Ledger(ij.Program):
    entries = jnp.zeros(100_000)

    def add(self, count=ij.like(0)):
        def step(index, _):
            self.entries = self.entries.at[index].add(1)
            total = self.entries[:8].sum()
            return io_callback(log_total, total, total)

        return lax.fori_loop(0, count, step, jnp.float32(0))

    def first(self):
        return self.entries[:3]


def raises_at_four(total):
    return np.float32(1 / (4 - int(total)))


@pytest.mark.parametrize("target", TARGETS)
def test_a_failing_callback_is_named_and_leaves_the_state(target):
    behaviours = [lambda total: total]
    bound = {"log_total": lambda total: behaviours[0](total)}
    module = ij.export(Ledger, target=target).load(callbacks=bound)
    assert module.add(2) == 2
    failures = {
        "ZeroDivisionError": raises_at_four,
        r"its result is float32\[2\], expected float32\[\]": lambda total: np.stack([total] * 2),
        r"its result is int32\[\]": lambda total: np.int32(total),
        "returned 0 arrays, expected 1": lambda total: None,
        "cannot use <Artifact ledger": lambda total: module.first()[0],
    }
    for message, behaviours[0] in failures.items():
        with pytest.raises(ij.Error, match=f"The callback log_total failed.*{message}"):
            module.add(3)
        assert module.first().tolist() == [1, 1, 0]


def test_ctrl_c_in_a_callback_stays_what_it_is():
    def interrupt(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ij.export(doubled_lookup, X).load(callbacks={"lookup": interrupt})(X)


def test_no_callback_runs_after_a_failed_check():
    sent = []

    def run(x):
        def step(x, _):
            x = eqx.error_if(x - 1, x < 1, "it ran out")
            io_callback(lambda x: sent.append(int(x)), None, x, ordered=True)
            return x, None

        return lax.scan(step, x, length=4)[0]

    with pytest.raises(ij.CheckError, match="it ran out"):
        ij.export(run, 0).load()(2)
    assert sent == [1, 0]


def test_a_self_test_and_a_profile_take_callbacks(saved):
    path = saved(doubled_lookup, X, self_test=True)
    assert ij.self_test(path, callbacks={"lookup": np.sin})
    assert not ij.self_test(path, callbacks={"lookup": np.cos})
    assert ij.profile(path, "main", {"x": X}, callbacks={"lookup": np.sin})


def noisy(x):
    jax.debug.print("plain {} {{braces}} {name!r} {x.shape} {x[0]:+.3f}", x, x=x, name="é%s")
    with np.printoptions(precision=2, threshold=4, edgeitems=1):
        jax.debug.print("{}", {"rows": jnp.outer(x, x), "n": (x > 0).sum(), "k": "text"})
    jax.debug.print("no fields:", x[0], x > 0, skip_format_check=True)
    jax.debug.print("{} {!r} {}", x[0], x.astype(jnp.bfloat16), x * 1j)
    lax.fori_loop(0, 2, lambda i, _: jax.debug.print("step {i:03d}", i=i, ordered=True), None)
    jax.debug.print("done")
    return x + 1


def test_prints_give_the_text_that_jax_gives(saved, capsys):
    noisy(jnp.asarray(X))
    jax.effects_barrier()
    expected = capsys.readouterr().out
    assert_close(ij.load(saved(noisy, X))(X), X + 1)
    assert capsys.readouterr().out.replace(" ", "") == expected.replace(" ", "") != ""


def test_irees_own_runtime_runs_a_module_that_only_prints():
    class Noisy(ij.Program):
        def main(self, x=ij.like(X)):
            return noisy(x)

    module = rt.load_vm_flatbuffer(ij.aot(noisy, X), driver="local-sync")
    assert_close(module.main(X).to_host(), X + 1)
    assert_close(stock_module(str(ij.Program.get_mlir_module(Noisy))).main(X).to_host(), X + 1)


def test_portable_mlir_refuses_a_callback_with_results():
    class Looks(ij.Program):
        def main(self, x=ij.like(X)):
            return doubled_lookup(x)

    with pytest.raises(ij.CompileError, match=r"(?s)pure_callback.*test_callbacks\.py"):
        ij.Program.get_mlir_module(Looks)
