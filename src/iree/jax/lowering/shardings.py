"""Removes sharding annotations, which IREE cannot parse. JAX emits them even for one device."""

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from iree.jax.lowering.jax_ir import all_operations, call_target, replace

_IDENTITIES = (
    *("sdy.propagation_barrier", "sdy.reshard", "sdy.sharding_constraint"),
    *("LayoutConstraint", "Sharding", "annotate_device_placement"),
)


def strip(module: ir.Module) -> None:
    for op in all_operations(module):
        if op.name in _IDENTITIES or call_target(op) in _IDENTITIES:
            replace(op, op.operands[0])
        elif op.name == "sdy.constant":
            with ir.InsertionPoint(op), op.location:
                replace(op, stablehlo.constant(op.attributes["value"]))
        elif op.name in ("sdy.mesh", "sdy.sharding_group"):
            op.erase()
        else:
            for name in ("sdy.sharding", "sdy.sharding_rule", "arg_attrs", "res_attrs"):
                if name in op.attributes:
                    del op.attributes[name]
