"""Turns the custom calls that carry a kernel's MLIR into dispatches of it."""

from iree.compiler import ir

from iree.jax.compiler import host, ops

# Its attributes are `label`, `body`, and `updates`: how many of the first operands are changed in
# place and returned. Its last operand lists sizes: the number of workgroups, each dynamic size of
# each result, and those that the body uses.
KERNEL_CALL = "iree_jax.kernel"
# In a body, a constant that is false where the target lacks vectors, so their code folds away.
HAS_VECTORS = "%has_vectors"


def binding_name(index: int) -> str:
    """In a body, the operands and then the results that are not updates."""
    return f"%binding{index}"


def size_name(index: int) -> str:
    return f"%size{index}"


def updated_operands(op: ir.Operation) -> int:
    return int(op.attributes["updates"].value) if ops.is_call_to(op, KERNEL_CALL) else 0


def outline(module: ir.Module, has_vectors: bool) -> None:
    names: dict[tuple[ir.Attribute, ...], str] = {}
    for call in ops.find(module.operation, "stablehlo.custom_call"):
        if not ops.is_call_to(call, KERNEL_CALL):
            continue
        key = call.attributes["label"], call.attributes["body"]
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
    arrays = len(call.operands) - 1
    used = call.operands[-1].type.shape[0] - 1 - _open_sizes(call)
    bindings = [
        f"{binding_name(index)}: !stream.binding"
        for index in range(arrays + len(call.results) - updated_operands(call))
    ]
    bindings[arrays:arrays] = [f"{size_name(index)}: index" for index in range(used)]
    return f"""stream.executable private @{name}$kernel {{
        stream.executable.export public @{name} workgroups(%n: index) -> (index, index, index) {{
            %one = arith.constant 1 : index
            stream.return %n, %one, %one : index, index, index
        }}
        builtin.module {{
            func.func @{name}({", ".join(bindings)}) {{
                {HAS_VECTORS} = arith.constant {str(has_vectors).lower()}
                {call.attributes["body"].value}
                return
            }}
        }}
    }}"""


def _dispatch(call: ir.Operation, entry_point: ir.Attribute) -> list[ir.Value]:
    arrays = [ops.signless(operand) for operand in call.operands[:-1]]
    workgroups, *sizes = map(ops.index, host.elements(call.operands[-1]))
    of_results, used = sizes[: _open_sizes(call)], sizes[_open_sizes(call) :]
    of_arrays = [size for x in arrays for size in ops.shape_of(x) if not isinstance(size, int)]
    groups = [[workgroups], arrays + used, of_arrays, of_results]
    ties = [i if i < updated_operands(call) else -1 for i in range(len(call.results))]
    dispatch = ir.Operation.create(
        "flow.dispatch",
        [ops.signless_type(result.type) for result in call.results],
        [operand for group in groups for operand in group],
        {
            "entry_points": ir.ArrayAttr.get([entry_point]),
            "operandSegmentSizes": ir.DenseI32ArrayAttr.get(list(map(len, groups))),
            "tied_operands": ir.ArrayAttr.get(
                [ir.IntegerAttr.get(ir.IndexType.get(), i) for i in ties]
            ),
        },
    )
    pairs = zip(dispatch.results, call.results, strict=True)
    return [ops.cast(new, old.type) for new, old in pairs]


def _open_sizes(call: ir.Operation) -> int:
    return sum(size < 0 for result in call.results for size in result.type.shape)
