"""Finds a procedure's symbolic sizes in its arguments, and checks them inside the module.

IREE checks the static sizes of arguments. Others it trusts, and then reads out of bounds.
"""

from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler import host, ops
from iree.jax.format import sizes
from iree.jax.format.manifest import Signature


def bind(signature: Signature, arguments: Sequence[ir.Value]) -> list[ops.Size]:
    """The values of the variables, in the alphabetical order in which JAX takes them."""
    places = signature.symbolic_sizes
    found = [(text, ops.shape_of(arguments[index])[axis]) for index, axis, text in places]
    values = sizes.solve(found, host.apply)
    for holds, position, text in sizes.conditions(found, signature.constraints, values, host.apply):
        path, spec = signature.named_inputs[places[position][0]]
        demand = f", where {text}" if text else ", with sizes that agree with the others"
        message = ir.StringAttr.get(f"{signature.name}(): argument {path} must be {spec}{demand}")
        ir.Operation.create("cf.assert", [], [host.compare("!=", holds, 0)], {"msg": message})
    return [values[name] for name in sorted(values)]
