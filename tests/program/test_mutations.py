"""A function that changes Python objects is refused, unless no update is lost."""

import copy
import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import iree.jax as ij
from iree.jax.program.tracing import trace_function

from helpers import assert_close, assert_matches_jax, normal

X = normal(2, 3)
TOTAL = np.float32(0)


def traced(function, *args):
    """JAX's answer from the jaxpr that an export would compile."""
    closed = trace_function(function, args, {}).procedures["main"].functions[0].trace.jaxpr
    return jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *jax.tree.leaves(args))


def linear():
    return nnx.Linear(3, 3, rngs=nnx.Rngs(0))


@nnx.jit
def train(model, optimizer, x):
    loss, grads = nnx.value_and_grad(lambda m: (m(x) ** 2).mean())(model)
    optimizer.update(model, grads)
    return loss


@pytest.mark.parametrize("is_argument", [True, False])
@pytest.mark.parametrize("case", ["training", "batch norm", "dropout"])
def test_a_flax_update_is_refused_and_leaves_the_objects_whole(case, is_argument):
    def make():
        if case == "training":
            return (model := linear()), nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)
        layer = (
            nnx.BatchNorm if case == "batch norm" else lambda _, rngs: nnx.Dropout(0.5, rngs=rngs)
        )
        return (layer(3, rngs=nnx.Rngs(0)),)

    step, objects = train if case == "training" else lambda layer, x: layer(x), make()
    with pytest.raises(ij.CompileError, match=r"main\(\) changes .*iree.jax.Program"):
        ij.export(step, *objects, X) if is_argument else ij.export(lambda x: step(*objects, x), X)
    assert_close(step(*objects, X), step(*make(), X), 0)


def test_flax_may_assign_what_was_there():
    call = nnx.jit(lambda model, x: model(x))
    assert_matches_jax(call, linear(), X)
    keys = jax.random.split(jax.random.key(0))
    stack = nnx.vmap(lambda key: nnx.Linear(3, 3, rngs=nnx.Rngs(key)))(keys)
    layers = nnx.scan(nnx.remat(call), in_axes=(0, nnx.Carry), out_axes=nnx.Carry)
    assert_close(traced(layers, stack, X), layers(stack, X))

    def nested(model, x):
        x = nnx.cond(x[0, 0] > 0, call, lambda _, x: x, model, x)
        x = nnx.fori_loop(0, 2, lambda _, c: (c[0], call(*c)), (model, x))[1]
        return nnx.while_loop(lambda c: c[1].sum() > 1e9, lambda c: (c[0], call(*c)), (model, x))[1]

    assert_close(traced(nested, linear(), X), nested(linear(), X))


def add_to_entry(state):
    state["n"] += 1
    return state["n"]


@pytest.mark.parametrize(
    ("function", "example", "path"),
    [
        (add_to_entry, {"n": X}, r"state\['n'\]"),
        (lambda d: d.update(new=d["n"]), {"n": X}, r"d\['new'\]"),
        (lambda d: d.update(n=0), {"n": X}, r"d\['n'\]"),
        (lambda xs: xs.append(xs[0] + 1), [X], r"xs\[1\]"),
        (lambda xs: xs.reverse(), [X, X], r"xs\[0\]"),
        (lambda xs: xs.pop(), [X, X], "xs"),
    ],
)
def test_a_change_to_an_argument_is_refused(function, example, path):
    before = copy.deepcopy(example)
    with pytest.raises(ij.CompileError, match=rf"changes its argument {path}\. .*return the"):
        ij.export(function, example)
    assert_close(example, before, 0)


def test_an_argument_may_be_changed_if_it_is_returned_or_stored():
    def step(state, batch):
        state["n"] += batch.pop("x")
        return state

    class Keeper(ij.Program):
        kept = {"n": X}

        def put(self, new=ij.like({"n": X})):
            new["n"] *= 2
            self.kept = new

    assert_close(traced(step, {"n": X}, {"x": X}), 2 * X)
    assert Keeper().kept["n"].shape == X.shape


class Variable:
    __slots__ = ("_value",)

    def __init__(self):
        self._value = jnp.zeros((2, 3))


class Layer(np.lib.mixins.NDArrayOperatorsMixin):
    """Each method keeps something from one call to the next, but for the last four.

    Its base makes its private attributes a library's.
    """

    def __init__(self):
        self.variable, self.history, self.steps, self.buffer = Variable(), [], 0, np.zeros(3)
        self._seed = jax.random.PRNGKey(0)
        self.first = self._hidden = self._table = self._scratch = None

    def assigns(self, x):
        self.variable._value += x
        return x

    def assigns_in_a_loop(self, x):
        return jax.lax.fori_loop(0, 2, lambda _, x: self.assigns(x), x)

    def appends(self, x):
        self.history.append(x.sum())
        return x

    def counts(self, x):
        self.steps += 1
        return x * self.steps

    def writes_an_array(self, x):
        self.buffer += 1
        return x * self.buffer

    def keeps_the_first(self, x):
        self.first = x if self.first is None else self.first
        return x - self.first

    def starts_late(self, x):
        self._hidden = (jnp.zeros(3) if self._hidden is None else self._hidden) + 1
        return x + self._hidden

    def draws(self, x):
        return self.skips_a_draw(x) + jax.random.normal(self._seed)

    def skips_a_draw(self, x):
        self._seed = jax.random.fold_in(self._seed, 1)
        return x + jnp.arange(3.0)

    def caches(self, x):
        self._table = jnp.arange(3.0) if self._table is None else self._table
        return x + self._table

    def uses_scratch(self, x):
        self._scratch = [x + jnp.arange(3.0)]
        return self._scratch[0]

    def counts_traces(self, x):
        self.steps += 1
        return x + jnp.arange(3.0)

    def contents(self):
        return repr({**vars(self), "variable": self.variable._value})


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("assigns", "variable._value"),
        ("assigns_in_a_loop", "variable._value"),
        ("appends", "history"),
        ("counts", "steps"),
        ("writes_an_array", "buffer"),
        ("keeps_the_first", "first"),
        ("starts_late", "_hidden"),
        ("draws", "_seed"),
    ],
)
def test_a_change_to_a_closed_over_object_is_refused_and_undone(method, path):
    layer = Layer()
    with pytest.raises(ij.CompileError, match=rf"changes self\.{path}, .*iree.jax.Program"):
        ij.export(getattr(layer, method), X)
    assert layer.contents() == Layer().contents()


@pytest.mark.parametrize("method", ["skips_a_draw", "caches", "uses_scratch", "counts_traces"])
def test_a_harmless_change_is_allowed_and_leaves_no_tracer(method):
    layer, expected = Layer(), Layer()
    assert_close(traced(getattr(layer, method), X), X + np.float32([0, 1, 2]))
    expected.steps = int(method == "counts_traces")
    assert layer.contents() == expected.contents()


def test_a_count_that_only_a_constant_shows_is_refused():
    state = {"n": 0}

    def function(x):
        state["n"] += 1
        return jax.nn.relu(x) + np.full(3, state["n"], np.float32)

    with pytest.raises(ij.CompileError, match=r"changes state\['n'\]"):
        ij.export(function, X)


def test_a_memoized_function_keeps_no_tracer():
    table = functools.cache(lambda: jnp.arange(3.0))
    for _ in range(2):
        assert_close(traced(lambda x: x + table(), X), X + np.float32([0, 1, 2]))


def accumulate(x):
    global TOTAL
    TOTAL += x.sum()


def test_globals_and_the_variables_of_a_closure_are_watched():
    total = 0

    def add(x):
        nonlocal total
        total += x

    for function, name in ((lambda x: accumulate(x), "TOTAL"), *[(jax.jit(add), "total")] * 2):
        with pytest.raises(ij.CompileError, match=f"changes {name},"):
            ij.export(function, X)
    assert (total, TOTAL) == (0, 0)


def test_a_procedure_may_change_only_its_state():
    outside = types.SimpleNamespace(_last=None)

    class Careless(ij.Program):
        def put(self, x=ij.like(X)):
            outside._last = x

    with pytest.raises(ij.CompileError, match=r"put\(\) changes outside\._last"):
        Careless()
    assert outside._last is None


def test_a_leaked_tracer_is_refused():
    kept = []
    jax.jit(kept.append)(X)
    for function in (lambda x: x - kept[0], lambda x: kept[0], jax.jit(lambda x: x * kept[0])):
        with pytest.raises(ij.CompileError, match="a tracer that belongs to another"):
            ij.export(function, X)
    with pytest.raises(ij.SignatureError, match="w is a tracer"):
        type("Leaky", (ij.Program,), {"w": kept[0]})()
