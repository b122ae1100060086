"""The custom calls that stand for kernels in a module."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from iree.compiler import ir

from iree.jax.compiler.ir import ops, size_math
from iree.jax.compiler.ir.ops import Size
from iree.jax.compiler.ir.polynomials import Polynomial
from iree.jax.compiler.kernels import builder, float8, nodes
from iree.jax.compiler.kernels.builder import Builder
from iree.jax.compiler.kernels.nodes import Kernel

T = TypeVar("T")

# Its attribute `kernel` numbers an entry of a KernelTable, whose `label` it repeats for dumps.
# `updates` says how many of the first operands are changed in place and returned. Its last operand
# lists sizes: the number of workgroups, each dynamic size of each result, and those of the kernel.
KERNEL_CALL = "iree_jax.kernel"
# The attribute in which a call that JAX has lowered brings its kernel.
SERIALIZED = "serialized"
# The attribute, in JSON, with which such a call says that it is a scatter or a scan.
MEANING = "meaning"
# The attribute with which such a call gives its time, in picoseconds.
TIME = "picoseconds"
_STANDS_ALONE = "stands_alone"


class KernelTable:
    """The distinct kernels of a module."""

    def __init__(self) -> None:
        self._numbers: dict[Kernel, int] = {}
        self._kernels: list[Kernel] = []
        self._traces: dict[Hashable, tuple[Builder, Any]] = {}

    def __getitem__(self, call: ir.Operation) -> Kernel:
        return self._kernels[int(call.attributes["kernel"].value)]

    def trace(self, write: Callable[[], T], *key: Hashable) -> tuple[Builder, T]:
        """What `write` builds and returns. It runs once for each key, which must decide both."""
        if (key := (write.__code__, *key)) not in self._traces:
            with builder.building() as traced:
                self._traces[key] = traced, write()
        return self._traces[key]

    def call(
        self,
        traced: Builder,
        label: str,
        operands: Sequence[ir.Value],
        results: Sequence[ir.Type],
        workgroups: Size,
        updates: int = 0,
        shapes: Sequence[Sequence[Size]] = (),
    ) -> ir.Operation:
        """Adds a traced kernel to the table, and inserts a call of it.

        `shapes` are those of the results, if their types do not name their dynamic sizes.
        """
        kernel = traced.finish(label)
        shapes = shapes or [ops.facts(type_).shape for type_ in results]
        dynamic = (n for shape in shapes for n in shape if not isinstance(n, int))
        last = ops.listing([workgroups, *dynamic, *traced.sizes])
        attributes = {
            "call_target_name": ir.StringAttr.get(KERNEL_CALL),
            "kernel": self._add(kernel),
            "label": ir.StringAttr.get(kernel.label),
            "updates": ops.integer(updates),
        }
        if len(kernel.buffers) > len(kernel.bindings):
            attributes[_STANDS_ALONE] = ir.UnitAttr.get()
        return ir.Operation.create("stablehlo.custom_call", results, [*operands, last], attributes)

    def read(self, module: ir.Module) -> None:
        """Takes in the kernels that JAX's calls bring."""
        numbers: dict[ir.Attribute, ir.Attribute] = {}
        for call in find(module.operation):
            if (text := call.attributes[SERIALIZED]) not in numbers:
                numbers[text] = self._add(nodes.deserialize(text.value))
            call.attributes["kernel"] = numbers[text]
            call.attributes["label"] = ir.StringAttr.get(self[call].label)
            del call.attributes[SERIALIZED]
            # Fused kernels store these as integers.
            if any(x.dtype in ("bfloat16", *float8.FORMATS) for x in self[call].buffers):
                call.attributes[_STANDS_ALONE] = ir.UnitAttr.get()

    def _add(self, kernel: Kernel) -> ir.Attribute:
        number = self._numbers.setdefault(kernel, len(self._kernels))
        if number == len(self._kernels):
            self._kernels.append(kernel)
        return ops.integer(number)


def label(kind: str, shape: Sequence[Size]) -> str:
    return f"{kind}_" + "x".join(str(n) if isinstance(n, int) else "D" for n in shape or [1])


def find(root: ir.Operation) -> list[ir.Operation]:
    return ops.find_calls(root, KERNEL_CALL)


def updated_operands(op: ir.Operation) -> int:
    """How many of its first operands an operation overwrites."""
    if op.name == "stablehlo.dynamic_update_slice":
        return 1
    return int(op.attributes["updates"].value) if ops.is_call_to(op, KERNEL_CALL) else 0


def can_be_inlined(op: ir.Operation) -> bool:
    """Whether it calls a kernel that has no memory but its bindings, with sizes that are known."""
    is_call = ops.is_call_to(op, KERNEL_CALL)
    return is_call and _STANDS_ALONE not in op.attributes and known_sizes(op) is not None


def known_sizes(call: ir.Operation) -> list[Size] | None:
    """What its last operand lists, if that is all numbers and polynomials."""
    if (count := workgroups(call)) is not None:
        return [count]
    listing = call.operands[-1].owner.operation
    if listing.name == ops.SIZES:
        return list(ops.sizes_in(listing))
    if listing.name != "tensor.from_elements":
        return None
    found = [size_math.known(listing.result, i) for i in range(len(listing.operands))]
    return found if all(isinstance(size, int | Polynomial) for size in found) else None


def workgroups(call: ir.Operation) -> int | None:
    """A call's number of workgroups, if that is a constant and the call's only size."""
    sizes = call.operands[-1]
    return size_math.constant(sizes) if sizes.type.shape == [1] else None
