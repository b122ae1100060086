"""Works around JAX 0.10, where a loop's condition never sees what its body stores in a ref."""

from typing import Any

import jax
from jax import lax
from jax.extend import core

from iree.jax.lowering.rewriting import rewrite

_IS_AFFECTED = jax.__version_info__ < (0, 12, 1)


def refresh_loop_conditions(closed: Any) -> Any:
    """Moves each condition that reads a ref to the end of its loop's body."""
    return rewrite(closed, _refresh) if _IS_AFFECTED else closed


def _refresh(equation: Any) -> Any:
    params = equation.params
    if equation.primitive is not lax.while_p or not params["cond_jaxpr"].effects:
        return equation

    # A ref that both parts use must enter only once.
    inputs = list({id(atom): atom for atom in equation.invars}.values())
    positions = {id(atom): index for index, atom in enumerate(inputs)}
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def loop(*given: Any) -> Any:
        args = [given[positions[id(atom)]] for atom in equation.invars]

        def with_condition(carry: Any) -> Any:
            return core.jaxpr_as_fun(params["cond_jaxpr"])(*args[:first], *carry)[0], list(carry)

        def iteration(state: Any) -> Any:
            body = core.jaxpr_as_fun(params["body_jaxpr"])
            return with_condition(body(*args[first:second], *state[1]))

        return lax.while_loop(lambda state: state[0], iteration, with_condition(args[second:]))[1]

    (call,) = jax.make_jaxpr(jax.jit(loop))(*(atom.aval for atom in inputs)).eqns
    return equation.replace(primitive=call.primitive, params=call.params, invars=inputs)
