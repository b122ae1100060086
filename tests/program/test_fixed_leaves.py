"""Leaves of arguments that are no arrays are fixed at export."""

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest

import iree.jax as ij

from helpers import assert_close, normal, run_python

X = normal(3)


def mlp(seed, activation=jax.nn.relu):
    return eqx.nn.MLP(3, 2, 8, 1, activation, key=jax.random.key(seed))


def test_a_model_is_an_argument():
    module = ij.export(lambda model, x: model(x), mlp(0), X).load()
    assert_close(module(mlp(1), X), mlp(1)(X))
    assert_close(module(eqx.filter(mlp(2), eqx.is_array), X), mlp(2)(X))
    with pytest.raises(
        ij.SignatureError, match=r"model\.activation is .*tanh, but was fixed .*relu"
    ):
        module(mlp(1, jnp.tanh), X)


def test_closures_of_one_code_are_told_apart():
    def scaling(factor):
        return lambda x: factor * x

    module = ij.export(lambda f, x: f(x), scaling(2), X).load()
    assert_close(module(scaling(2), X), 2 * X)
    with pytest.raises(ij.SignatureError, match="was fixed at export"):
        module(scaling(3), X)


def test_a_layer_may_branch_on_its_own_numbers():
    dropout = eqx.nn.Dropout(inference=True)
    module = ij.export(lambda layer, x: 2 * layer(x), dropout, X).load()
    assert_close(module(dropout, X), 2 * X)
    with pytest.raises(ij.SignatureError, match=r"layer\.inference is False, but was fixed"):
        module(eqx.nn.Dropout(), X)


def test_a_model_comes_back_whole_from_an_instance():
    class Halving(ij.Program):
        def halve(self, model=ij.like(mlp(0))):
            return jax.tree.map(lambda x: x / 2 if eqx.is_array(x) else x, model)

    halved = Halving().halve(mlp(1))
    assert halved.activation is jax.nn.relu
    assert_close(halved.layers[0].weight, mlp(1).layers[0].weight / 2)


def test_without_jax_a_fixed_leaf_is_given_or_left_out(tmp_path):
    def reduce(job):
        return getattr(jnp, job["how"])(job["x"])

    ij.export(reduce, {"how": "max", "x": X}).save(tmp_path / "m.vmfb")
    code = """
        import iree.jax as ij
        module, x = ij.load(sys.argv[1]), [1.0, 3.0, 2.0]
        print(module({"how": "max", "x": x}), module({"x": x}))
        module({"how": "min", "x": x})
    """
    run = run_python(code, tmp_path / "m.vmfb", without=["jax"])
    assert run.stdout == "3.0 3.0\n"
    assert "job['how'] is 'min', but was fixed at export as 'max'" in run.stderr
