"""Exporting functions."""

import collections
import dataclasses
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.core import FrozenDict
from jax.example_libraries import optimizers

import iree.jax as ij

from helpers import assert_close, assert_matches_jax, normal, run_python

X = normal(2, 3)
Point = collections.namedtuple("Point", "x y")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Box:
    low: jax.Array
    high: jax.Array


def test_a_function_is_a_program_with_one_procedure():
    module = ij.export(jnp.tanh, X).load()
    assert type(module(X)) is np.ndarray
    assert_close((module(X), module.main(X)), (np.tanh(X), np.tanh(X)))


def test_pytrees_come_back_as_plain_containers():
    def shuffle(tree, box, unused):
        total = tree["point"].x + tree["list"][0]
        return {"box": Box(box.high, total), "frozen": FrozenDict(a=total), "n": None}, [
            tree["point"],
            {3: total, 1: 2.5},
        ]

    tree = {"point": Point(X, 2 * X), "list": [3 * X]}
    module = ij.export(shuffle, tree, Box(X, -X), X).load()
    for box in (Box(X, -X), {"high": -X, "low": X}):
        first, (point, numbered) = module(tree, box, X)
        assert (type(first["box"]), type(first["frozen"]), first["n"]) == (dict, dict, None)
        assert_close((first["box"]["low"], first["frozen"]["a"]), (-X, 4 * X))
        assert_close((point.y, numbered[3], numbered[1]), (2 * X, 4 * X, np.float32(2.5)))
    assert_close(pickle.loads(pickle.dumps(point)).y, 2 * X)


def test_a_namedtuple_that_flattens_in_its_own_way():
    state = optimizers.momentum(0.1, 0.9)[0](X)
    module = ij.export(lambda state: jax.tree.map(jnp.negative, state), state).load()
    assert_close(module(module(state)), state)


def test_keyword_and_static_arguments():
    def scale(x, power, offset=0.0, unset=1, *, sign):
        return {"-": -1, "+": 1}[sign] * x**power * unset + offset

    statics = {"static_argnums": 1, "static_argnames": "sign"}
    module = ij.export(scale, X, 2, offset=1.0, sign="-", **statics).load()
    for result in (
        module(X, 2, 5, sign="-"),
        module(X, 5),
        module(offset=5, x=X),
        module(X, 2, offset=5),
    ):
        assert_close(result, 5 - X**2)
    with pytest.raises(
        ij.SignatureError, match="static argument power is 3, but was exported as 2"
    ):
        module(X, 3, 5)


def test_a_jitted_function_keeps_its_static_arguments():
    @functools.partial(jax.jit, static_argnames="count")
    def repeat(x, count):
        return jnp.tile(x, count)

    module = ij.export(repeat, jax.ShapeDtypeStruct(X.shape, X.dtype), 2).load()
    assert_close(module(X, 2), np.tile(X, 2))


def test_closed_over_arrays_are_weights_at_any_depth(tmp_path):
    outer, inner = normal(3, 64), jnp.asarray(normal(64, 64, seed=1))
    layer = jax.jit(lambda h: jnp.tanh(h @ inner))

    def net(x):
        return jax.lax.fori_loop(0, 2, lambda _, h: layer(h), x @ outer)

    expected = net(X)
    artifact = ij.export(net, X, weights="external")
    outer[...] = 0
    artifact.save(tmp_path / "net.vmfb")
    assert (tmp_path / "net.irpa").stat().st_size > outer.nbytes + inner.nbytes
    assert_close(ij.load(tmp_path / "net.vmfb")(X), expected, 1e-4)


@pytest.mark.parametrize(("rows", "external"), [(8, False), (2**20 + 8, True)])
def test_large_weights_are_external_by_default(rows, external, tmp_path):
    table = normal(rows, 4)
    ij.export(lambda i: jnp.asarray(table)[i], 0).save(tmp_path / "table.vmfb")
    assert (tmp_path / "table.irpa").exists() == external
    assert_close(ij.load(tmp_path / "table.vmfb")(rows - 1), table[-1])


def test_functions_without_arguments_results_or_elements():
    assert ij.export(lambda: None).load()() is None
    assert_matches_jax(lambda x, y: (x + 1, y), normal(0, 3), X)


def test_vmvx_and_the_portable_target_run_here():
    w = normal(3, 20)
    for target in ("vmvx", "x86_64-linux"):
        assert_matches_jax(lambda x: x @ w, X, target=target)


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((jnp.tanh, X), {"target": "z80"}, "no target 'z80'. The targets are: host"),
        ((jnp.tanh, X), {"weights": "inline"}, "weights is 'inline'"),
        ((jnp.tanh, X), {"weight_dtype": "int3"}, "weight_dtype is 'int3'"),
        ((jnp.tanh, "text"), {}, "argument x is a str"),
        ((jnp.tanh, X), {"static_argnums": 4}, "static_argnums has 4"),
        ((lambda x: "text", X), {}, "result is a str"),
        ((3,), {}, "needs a function or a Program, not int"),
        ((type("Empty", (ij.Program,), {}), X), {}, "takes no examples"),
    ],
)
def test_bad_requests(args, options, message):
    with pytest.raises(ij.Error, match=message):
        ij.export(*args, **options)


def test_names_stay_text(tmp_path):
    odd = 'a"b\\\n}@é'

    class Odd(ij.Program, export_name=odd + ".x"):
        tree = ij.Program.export_global({odd: X}, export_name=odd, initialize=True)

        def größe(self, x=ij.like({odd: X})):
            return {odd: self.tree[odd] + x[odd]}

    ij.export(Odd, weights="external").save(tmp_path / "odd [1].vmfb")
    assert_close(ij.load(tmp_path / "odd [1].vmfb").größe({odd: X})[odd], 2 * X)


def test_a_missing_extra_says_what_to_install():
    run = run_python("import iree.jax as ij; ij.load; ij.export", without=["jax"])
    assert run.stderr.splitlines()[-1].endswith("pip install '.[export]'")
