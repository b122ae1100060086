"""Removes sharding annotations, which IREE cannot parse. JAX emits them even for one device."""

from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

_IDENTITIES = ("sdy.sharding_constraint", "sdy.reshard", "sdy.propagation_barrier")


def all_operations(module: ir.Module) -> list[Any]:
    found: list[Any] = []

    def collect(op: Any) -> ir.WalkResult:
        found.append(op.operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(collect)
    return found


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
