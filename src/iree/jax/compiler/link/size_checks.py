"""Finds a procedure's symbolic sizes in its arguments, and checks them inside the module.

IREE checks the static sizes of arguments. Others it trusts, and then reads out of bounds.
"""

import json
from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler.ir import ops, size_math, stablehlo
from iree.jax.compiler.link import size_values
from iree.jax.format import sizes
from iree.jax.format.manifest import Signature

# For `naming`: a function's `symbolic_sizes`, and the mark of a reshape that changes nothing.
SYMBOLIC_SIZES, SAME_SHAPE = "iree_jax.sizes", "iree_jax.same"
# The dialects of the operations that JAX wrote.
_PROGRAMS = ("stablehlo.", "func.")


def bind(signature: Signature, function: ir.Operation) -> None:
    """Checks a function's dynamic sizes, and computes its size variables from them.

    Those replace its first arguments, which are the variables in alphabetical order.
    """
    if not (places := signature.symbolic_sizes):
        return
    body = function.regions[0].blocks[0]
    arguments = list(body.arguments)[-len(signature.inputs) :]
    found = [(text, ops.shape_of(arguments[index])[axis]) for index, axis, text in places]
    values = sizes.solve(found, size_math.apply)
    for holds, position, text in sizes.conditions(
        found, signature.constraints, values, size_math.apply
    ):
        path, spec = signature.named_inputs[places[position][0]]
        demand = f", where {text}" if text else ", with sizes that agree with the others"
        message = f"{signature.name}(): argument {path} must be {spec}{demand}"
        size_math.require(size_math.compare("!=", holds, 0), message)
    _share_sizes(signature, arguments, found)
    size_values.compute(function, values)
    # The formulas that replace an operation read their variables from its operand.
    read = (op.result for op in ops.find(function, "stablehlo.get_dimension_size"))
    size_math.mark_shapes([*list(body.arguments)[: len(values)], *read])
    for name in sorted(values):
        array = size_values.holding(name, values[name], body.arguments[0].type)
        body.arguments[0].replace_all_uses_with(array)
        body.erase_argument(0)
    function.attributes[SYMBOLIC_SIZES] = ir.StringAttr.get(json.dumps(places))


def _share_sizes(
    signature: Signature, arguments: Sequence[ir.Value], found: Sequence[tuple[str, ops.Size]]
) -> None:
    """Gives equal sizes one value.

    Otherwise a kernel would take each array's size separately, and it can take only 32.
    """
    # Without the barrier, IREE would put the shared value into the checks that compare the sizes.
    first = {
        text: ops.build("util.optimization_barrier", size.type, size)
        for text, size in dict(reversed(found)).items()
        if sum(text == other for other, _ in found) > 1
    }
    owners = {text: index for index, _, text in reversed(signature.symbolic_sizes)}
    for index in sorted({i for i, _, text in signature.symbolic_sizes if owners[text] != i}):
        argument, shape = arguments[index], signature.inputs[index].shape
        shared = stablehlo.reshape(
            argument,
            [
                first.get(text, size)
                for text, size in zip(shape, ops.shape_of(argument), strict=True)
            ],
        )
        shared.owner.attributes[SAME_SHAPE] = ir.UnitAttr.get()
        checks = [user for user in ops.users(argument) if not user.name.startswith(_PROGRAMS)]
        argument.replace_all_uses_except(shared, [shared.owner.operation, *checks])
