"""Works around JAX 0.10, where a loop's condition never sees what its body stores in a ref."""

from typing import Any

import jax
from jax import lax
from jax.extend import core

_IS_AFFECTED = jax.__version_info__ < (0, 12, 1)


def refresh_loop_conditions(closed: Any) -> Any:
    """Moves each condition that reads a ref to the end of its loop's body."""
    return _rewrite(closed) if _IS_AFFECTED else closed


def _rewrite(item: Any) -> Any:
    """A jaxpr, or an equation's parameter, with its loops rewritten. The same object if none is."""
    if isinstance(item, core.ClosedJaxpr):
        jaxpr = _rewrite(item.jaxpr)
        return item if jaxpr is item.jaxpr else item.replace(jaxpr=jaxpr)
    if isinstance(item, core.Jaxpr) and item.effects:
        equations = [_rewrite_equation(equation) for equation in item.eqns]
        return item if _identical(equations, item.eqns) else item.replace(eqns=equations)
    if type(item) is tuple:
        parts = tuple(map(_rewrite, item))
        return item if _identical(parts, item) else parts
    return item


def _rewrite_equation(equation: Any) -> Any:
    params = {name: _rewrite(value) for name, value in equation.params.items()}
    if not _identical(params.values(), equation.params.values()):
        equation = equation.replace(params=params)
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


def _identical(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))
