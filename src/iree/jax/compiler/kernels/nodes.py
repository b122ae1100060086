"""The kernel IR: typed SSA in nested tuples, so that equal kernels compare and hash alike."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

# A dtype is NumPy's name for it, or this one.
INDEX = "index"
# Where a buffer lies. Scratch is a part of the kernel's last binding. The threads of a GPU's group
# have the shared memory in common.
BINDING, STACK, SCRATCH, SHARED = "binding", "stack", "scratch", "shared"


class Var(NamedTuple):
    """A scalar, or a vector of several lanes."""

    number: int
    dtype: str
    lanes: int = 1


# Every kernel is given these. Where the target lacks vectors, the code for them folds away.
WORKGROUP, HAS_VECTORS = Var(0, INDEX), Var(1, "bool")


class Buffer(NamedTuple):
    """Flat memory. `dtype` is how its elements are stored, and `offset` counts bytes of scratch."""

    number: int
    dtype: str
    length: int | Var
    space: str = BINDING
    offset: int = 0


class Block(NamedTuple):
    arguments: tuple[Var, ...]
    statements: tuple["Statement", ...]
    results: tuple[Var, ...]


class Statement(NamedTuple):
    """One operation of a kernel. `printer` lists the opcodes.

    `detail` is a constant's bits, lanes, a name or a callee.
    """

    opcode: str
    results: tuple[Var, ...]
    operands: tuple[Var, ...]
    buffers: tuple[Buffer, ...] = ()
    detail: "Detail" = 0
    blocks: tuple[Block, ...] = ()


class Kernel(NamedTuple):
    """The code of one workgroup, with the sizes and the buffers that it uses.

    The bindings are its operands, and then the results that are not updated operands. The prologue
    defines constants and sizes, and touches no buffer.
    """

    label: str
    sizes: tuple[Var, ...]
    buffers: tuple[Buffer, ...]
    prologue: tuple[Statement, ...]
    body: tuple[Statement, ...]

    @property
    def bindings(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.space == BINDING]


Detail = int | str | tuple[int, ...] | Kernel


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Each statement, before those inside it."""
    for statement in statements:
        yield statement
        for block in statement.blocks:
            yield from walk(block.statements)


def serialize(kernel: Kernel) -> str:
    """A kernel as JSON, for its way from JAX's MLIR to IREE's. It must call no other kernel."""
    return json.dumps(kernel, separators=(",", ":"))


def deserialize(text: str) -> Kernel:
    label, sizes, buffers, *code = json.loads(text)
    return Kernel(label, _vars(sizes), _buffers(buffers), *map(_statements, code))


def _vars(items: list[Any]) -> tuple[Var, ...]:
    return tuple(map(Var._make, items))


def _buffers(items: list[Any]) -> tuple[Buffer, ...]:
    return tuple(
        Buffer(number, dtype, length if isinstance(length, int) else Var(*length), *place)
        for number, dtype, length, *place in items
    )


def _statements(items: list[Any]) -> tuple[Statement, ...]:
    return tuple(
        Statement(opcode, _vars(out), _vars(given), _buffers(buffers), _detail(x), _blocks(rest))
        for opcode, out, given, buffers, x, rest in items
    )


def _detail(item: Any) -> Any:
    return tuple(item) if isinstance(item, list) else item


def _blocks(items: list[Any]) -> tuple[Block, ...]:
    return tuple(Block(_vars(given), _statements(body), _vars(out)) for given, body, out in items)
