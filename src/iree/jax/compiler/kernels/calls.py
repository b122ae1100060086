"""The custom calls that carry a kernel's MLIR, and the dispatches that they become."""

from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler import host, ops
from iree.jax.compiler.kernels import writer
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.ops import Size

# Its attributes are `label`, `body`, `memrefs`, and `updates`: how many of the first operands are
# changed in place and returned. `memrefs` has a line with the type of each operand, and then of
# each result that is not an update. Its last operand lists sizes: the number of workgroups, each
# dynamic size of each result, and those that the body uses.
KERNEL_CALL = "iree_jax.kernel"
# IREE's runtime binds 32 buffers to a kernel, and one may be needed for scratch.
MOST_ARRAYS = 31
# In a grid of 16 workgroups or more, IREE's CPU workers claim eight at a time, so 24 would be
# shared 16 to 8. Where that matters, only every eighth workgroup gets work.
_CLAIM, _UNEVEN_GRIDS = 8, range(16, 512)


def updated_operands(op: ir.Operation) -> int:
    return int(op.attributes["updates"].value) if ops.is_call_to(op, KERNEL_CALL) else 0


def memrefs(call: ir.Operation) -> list[str]:
    return str(call.attributes["memrefs"].value).splitlines()


def workgroups(call: ir.Operation) -> int | None:
    """None unless their number is the call's only size, and a constant."""
    sizes = call.operands[-1]
    return host.constant(sizes) if sizes.type.shape == [1] else None


def create(
    label: str,
    text: writer.Writer,
    operands: Sequence[ir.Value],
    results: Sequence[ir.Type],
    sizes: Sequence[Size],
    updates: int = 0,
) -> ir.Operation:
    """`sizes` are the number of workgroups and the results' dynamic sizes."""
    listed = [ops.index(size) for size in (*sizes, *text.sizes)]
    listing = ir.RankedTensorType.get([len(listed)], ir.IndexType.get())
    texts = {"call_target_name": KERNEL_CALL, "label": label, **text.attributes()}
    attributes = {name: ir.StringAttr.get(value) for name, value in texts.items()}
    attributes["updates"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), updates)
    last = ops.build("tensor.from_elements", listing, *listed)
    return ir.Operation.create("stablehlo.custom_call", results, [*operands, last], attributes)


def outline(module: ir.Module, machine: Machine | None) -> None:
    is_cpu = bool(machine and machine.has_vectors)
    has_workers = bool(machine and is_cpu and machine.platform.driver == "local-task")
    names: dict[tuple[object, ...], str] = {}
    for call in ops.find(module.operation, "stablehlo.custom_call"):
        if not ops.is_call_to(call, KERNEL_CALL):
            continue
        spacing = _CLAIM if has_workers and workgroups(call) in _UNEVEN_GRIDS else 1
        label, *texts = (call.attributes[name] for name in ("label", "body", "memrefs"))
        key = label, *texts, spacing
        if key not in names:
            # IREE links all kernels into one library, so the names must differ.
            names[key] = f"{label.value}_{len(names)}"
            parsed = ir.Module.parse(_executable(call, names[key], is_cpu, spacing))
            ops.run_passes(parsed, "canonicalize,cse")
            ops.relocate(parsed.operation, call.location)
            module.body.append(parsed.body.operations[0])
        with ir.InsertionPoint(call), call.location:
            entry_point = ir.SymbolRefAttr.get([f"{names[key]}$kernel", names[key]])
            ops.replace(call, *_dispatch(call, entry_point))


def _executable(call: ir.Operation, name: str, has_vectors: bool, spacing: int) -> str:
    types, arrays = memrefs(call), len(call.operands) - 1
    used = call.operands[-1].type.shape[0] - 1 - _open_sizes(call)
    parameters = [f"{writer.binding_name(index)}: !stream.binding" for index in range(len(types))]
    parameters[arrays:arrays] = [f"{writer.size_name(index)}: index" for index in range(used)]
    # IREE may place an array at an offset in the buffer it binds. Outside LLVM it resolves that
    # only while it flattens the array, and only if the offset is not a constant: hence a zero that
    # it cannot see.
    views = "\n".join(
        f"{writer.array_name(index)} = stream.binding.subspan {writer.binding_name(index)}"
        f"[%hidden_zero] : !stream.binding -> {type_}"
        for index, type_ in enumerate(types)
    )
    return f"""stream.executable private @{name}$kernel {{
        stream.executable.export public @{name} workgroups(%n: index) -> (index, index, index) {{
            %one = arith.constant 1 : index
            %spacing = arith.constant {spacing} : index
            %count = arith.muli %n, %spacing : index
            stream.return %count, %one, %one : index, index, index
        }}
        builtin.module {{
            func.func @{name}({", ".join(parameters)}) {{
                {writer.HAS_VECTORS} = arith.constant {str(has_vectors).lower()}
                %id = stream.dispatch.workgroup.id[0] : index
                %spacing = arith.constant {spacing} : index
                {writer.WORKGROUP} = arith.divui %id, %spacing : index
                %rest = arith.remui %id, %spacing : index
                %none = arith.constant 0 : index
                %has_work = arith.cmpi eq, %rest, %none : index
                %row = stream.dispatch.workgroup.id[1] : index
                %alignment = arith.constant 64 : index
                %hidden_zero = arith.muli %row, %alignment : index
                {views}
                scf.if %has_work {{
                    {call.attributes["body"].value}
                }}
                return
            }}
        }}
    }}"""


def _dispatch(call: ir.Operation, entry_point: ir.Attribute) -> list[ir.Value]:
    arrays = [ops.signless(operand) for operand in call.operands[:-1]]
    count, *sizes = map(ops.index, host.elements(call.operands[-1]))
    of_results, used = sizes[: _open_sizes(call)], sizes[_open_sizes(call) :]
    of_arrays = [size for x in arrays for size in ops.shape_of(x) if not isinstance(size, int)]
    types = [ops.signless_type(result.type) for result in call.results]
    dispatch = ops.segmented("flow.dispatch", types, [count], arrays + used, of_arrays, of_results)
    dispatch.attributes["entry_points"] = ir.ArrayAttr.get([entry_point])
    ties = (i if i < updated_operands(call) else -1 for i in range(len(call.results)))
    dispatch.attributes["tied_operands"] = ops.indices(ties)
    pairs = zip(dispatch.results, call.results, strict=True)
    return [ops.cast(new, old.type) for new, old in pairs]


def _open_sizes(call: ir.Operation) -> int:
    return sum(size < 0 for result in call.results for size in result.type.shape)
