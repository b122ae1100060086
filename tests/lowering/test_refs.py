import jax
from jax import lax

from iree.jax.lowering import refs


def count_to_five(start):
    ref = jax.new_ref(start)

    def turn(turns):
        ref[...] += 1
        return turns + 1

    def loop():
        return lax.while_loop(lambda turns: (ref[...] < 5) & (turns < 100), turn, 0)

    return lax.cond(start >= 0, loop, lambda: 0)


def test_only_the_affected_jax_needs_the_workaround():
    assert jax.jit(count_to_five)(0) == (100 if refs._IS_AFFECTED else 5)


def test_a_condition_sees_what_the_body_stored():
    fixed = refs.refresh_loop_conditions(jax.make_jaxpr(count_to_five)(0))
    assert jax.jit(lambda x: jax.core.eval_jaxpr(fixed.jaxpr, fixed.consts, x))(0) == [5]
