"""Turns the custom calls that carry a kernel's MLIR into dispatches of it."""

from iree.compiler import ir

from iree.jax.compiler import ops

# Its attributes are `label`, `body`, `workgroups`, and `updates`: how many of the first operands
# are changed in place and returned.
KERNEL_CALL = "iree_jax.kernel"
# In a body, a constant that is false where the target lacks vectors, so their code folds away.
HAS_VECTORS = "%has_vectors"


def binding_name(index: int) -> str:
    """In a body, the operands and then the results that are not updates."""
    return f"%binding{index}"


def updated_operands(op: ir.Operation) -> int:
    return int(op.attributes["updates"].value) if ops.is_call_to(op, KERNEL_CALL) else 0


def outline(module: ir.Module, has_vectors: bool) -> None:
    names: dict[tuple[ir.Attribute, ...], str] = {}
    for call in ops.find(module.operation, "stablehlo.custom_call"):
        if not ops.is_call_to(call, KERNEL_CALL):
            continue
        key = tuple(call.attributes[name] for name in ("label", "body", "workgroups"))
        if key not in names:
            # IREE links all kernels into one library, so the names must differ.
            names[key] = f"{key[0].value}_{len(names)}"
            parsed = ir.Module.parse(_executable(call, names[key], has_vectors))
            ops.run_passes(parsed, "canonicalize,cse")
            ops.relocate(parsed.operation, call.location)
            module.body.append(parsed.body.operations[0])
        with ir.InsertionPoint(call), call.location:
            entry_point = ir.SymbolRefAttr.get([f"{names[key]}$kernel", names[key]])
            ops.replace(call, *_dispatch(call, entry_point))


def _executable(call: ir.Operation, name: str, has_vectors: bool) -> str:
    body, workgroups = call.attributes["body"].value, call.attributes["workgroups"].value
    count = len(call.operands) + len(call.results) - updated_operands(call)
    bindings = ", ".join(f"{binding_name(index)}: !stream.binding" for index in range(count))
    return f"""stream.executable private @{name}$kernel {{
        stream.executable.export public @{name} workgroups() -> (index, index, index) {{
            %count = arith.constant {workgroups} : index
            %one = arith.constant 1 : index
            stream.return %count, %one, %one : index, index, index
        }}
        builtin.module {{
            func.func @{name}({bindings}) {{
                {HAS_VECTORS} = arith.constant {str(has_vectors).lower()}
                {body}
                return
            }}
        }}
    }}"""


def _dispatch(call: ir.Operation, entry_point: ir.Attribute) -> list[ir.Value]:
    ties = [i if i < updated_operands(call) else -1 for i in range(len(call.results))]
    dispatch = ir.Operation.create(
        "flow.dispatch",
        [_signless(result.type) for result in call.results],
        [_cast(operand, _signless(operand.type)) for operand in call.operands],
        {
            "entry_points": ir.ArrayAttr.get([entry_point]),
            "operandSegmentSizes": ir.DenseI32ArrayAttr.get([0, len(call.operands), 0, 0]),
            "tied_operands": ir.ArrayAttr.get(
                [ir.IntegerAttr.get(ir.IndexType.get(), i) for i in ties]
            ),
        },
    )
    return [_cast(new, old.type) for new, old in zip(dispatch.results, call.results, strict=True)]


def _signless(type_: ir.Type) -> ir.Type:
    element = type_.element_type
    if not isinstance(element, ir.IntegerType):
        return type_
    return ir.RankedTensorType.get(type_.shape, ir.IntegerType.get_signless(element.width))


def _cast(value: ir.Value, type_: ir.Type) -> ir.Value:
    """These casts cancel with the ones that IREE adds when it drops signs from StableHLO."""
    return (
        value
        if value.type == type_
        else ops.build("builtin.unrealized_conversion_cast", type_, value)
    )
