"""Removes sharding annotations, which IREE cannot parse. JAX emits them even for one device."""

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from iree.jax.lowering.jax_ir import all_operations

_IDENTITIES = ("sdy.sharding_constraint", "sdy.reshard", "sdy.propagation_barrier")


def strip(module: ir.Module) -> None:
    for op in all_operations(module):
        target = op.attributes["call_target_name"].value if op.name.endswith("custom_call") else ""
        if op.name in _IDENTITIES or target == "Sharding":
            op.result.replace_all_uses_with(op.operands[0])
            op.erase()
        elif op.name == "sdy.constant":
            with ir.InsertionPoint(op), op.location:
                op.result.replace_all_uses_with(stablehlo.constant(op.attributes["value"]))
            op.erase()
        elif op.name in ("sdy.mesh", "sdy.sharding_group"):
            op.erase()
        else:
            for name in ("sdy.sharding", "sdy.sharding_rule", "arg_attrs", "res_attrs"):
                if name in op.attributes:
                    del op.attributes[name]
