"""One test for each use of JAX's private parts."""

import functools
import sys

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from iree.jax.lowering import internals

from helpers import normal, on_iree

X = normal(3)


def test_a_rule_replaces_jaxs_own():
    rules = {lax.sin_p: mlir.lower_fun(lambda x, **_: jnp.cos(x), multiple_results=False)}
    text = str(internals.lower_with_rules(jax.jit(jnp.sin).trace(X), rules))
    assert "cosine" in text and "stablehlo.sine" not in text


def test_stock_rules():
    rules = {lax.sin_p: internals.stock_rule(lax.cos_p)}
    assert "cosine" in str(internals.lower_with_rules(jax.jit(jnp.sin).trace(X), rules))
    assert internals.stock_rule(lax.linalg.eig_p) is None


def test_primitives_by_name():
    assert internals.primitives()["scatter-add"] is lax.scatter_add_p
    assert internals.primitives()["eig"] is lax.linalg.eig_p


def test_a_twin_escapes_the_rule_for_its_original():
    rules = {lax.neg_p: internals.stock_rule(lax.abs_p)}
    traced = jax.jit(internals.stock_twin("neg").bind).trace(X)
    assert "negate" in str(internals.lower_with_rules(traced, rules))


def test_an_equation_knows_its_line():
    (equation,), line = jax.make_jaxpr(lambda x: lax.sin(x))(X).eqns, sys._getframe().f_lineno
    assert internals.user_frames(equation)[0][:2] == (__file__, line)


def test_a_jitted_function_tells_its_static_arguments():
    assert internals.static_arguments(jax.jit(lambda x, n: x, static_argnums=1)) == ((1,), ("n",))
    assert internals.static_arguments(abs) == ((), ())


def test_a_scope_tells_its_constraints():
    scope = jax.export.SymbolicScope(["a <= 2*b", "mod(c, a) == 0"])
    assert internals.constraints(scope) == ["2*b >= a", "mod(c, a) == 0"]


def test_symbolic_sizes_in_a_rule():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "i4")
    rules = {lax.reduce_sum_p: lambda ctx, x, **_: [internals.sizes_as_array(ctx, [3 * n])]}
    (n,) = x.shape
    traced = jax.jit(lambda x: x[None].sum(1)).trace(x)
    assert "multiply" in str(internals.lower_with_rules(traced, rules))
    with pytest.raises(internals.Inconclusive):
        bool(n > 3)


def test_the_backends_rules_are_hidden_from_export_and_yield_to_a_users():
    def text(function):
        return jax.jit(function).lower(on_iree(X)).as_text()

    assert "iree_jax.kernel" in text(jnp.sort)
    assert "iree_jax.kernel" not in str(internals.lower_with_rules(jax.jit(jnp.sort).trace(X), {}))
    primitive = Primitive("a_users")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(jnp.cos, False), platform="iree")
    assert "cosine" in text(primitive.bind)


def test_the_backend_takes_donations():
    assert "aliasing" in jax.jit(abs, donate_argnums=0).lower(on_iree(X)).as_text()


def test_the_cpus_rule_hands_over_its_callbacks():
    found, primitive = [], internals.find_primitive("pure_callback")
    rules = {primitive: functools.partial(internals.lower_as_cpu, primitive, found)}
    internals.lower_with_rules(jax.jit(lambda x: jax.pure_callback(abs, x, x)).trace(X), rules)
    assert (found[0](X)[0] == abs(X)).all()


def test_a_callback_tells_its_function():
    (equation,) = jax.make_jaxpr(lambda x: jax.pure_callback(abs, x, x))(X).eqns
    function, arguments = internals.open_callback(equation.params["callback"])
    assert (function, arguments([1])) == (abs, ((1,), {}))
    (equation,) = jax.make_jaxpr(lambda x: jax.debug.callback(print, "a", end=x))(X).eqns
    function, arguments = internals.open_callback(equation.params["callback"])
    assert (function, arguments([1])) == (print, (("a",), {"end": 1}))


def test_a_jaxpr_tells_which_refs_it_writes():
    read, written = jax.new_ref(X), jax.new_ref(X)
    closed = jax.make_jaxpr(lambda: jax.ref.addupdate(written, ..., read[...]))()
    assert [x is written for x in internals.written_constants(closed)] == [True]


def test_a_rule_is_kept_from_seeing_the_mesh():
    seen = []
    rule = mlir.lower_fun(lambda x: seen.append(jax.typeof(x)) or x, False)
    mesh = jax.make_mesh((1,), ("i",), axis_types=(jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh):
        traced = jax.jit(lax.neg).trace(jax.device_put(X, jax.P("i")))
        rules = {lax.neg_p: functools.partial(internals.lower_unsharded, rule)}
        internals.lower_with_rules(traced, rules)
    assert seen[0].sharding.mesh.empty


def test_jaxs_array_class_and_ir_context():
    assert type(jnp.asarray(X)) is internals.ArrayImpl
    assert internals.new_ir_context().is_registered_operation("sdy.mesh")


def test_what_is_traced_without_a_traceback_has_no_frames():
    def negative(x):
        with internals.without_traceback():
            return -x

    (equation,) = jax.make_jaxpr(negative)(1.0).eqns
    assert not equation.source_info.traceback.frames


def test_an_equation_is_evaluated_alone():
    (equation,) = jax.make_jaxpr(lambda x: lax.add(x, x))(X).eqns
    (result,) = internals.evaluate(equation, [X, 2 * X])
    assert (result == 3 * X).all()
