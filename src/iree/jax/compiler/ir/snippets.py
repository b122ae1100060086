"""Operations that are easier to write as MLIR text than through the bindings."""

from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.ops import Size


class Snippet:
    """Names the values that a text uses, and then inserts the text."""

    def __init__(self) -> None:
        self._operands: list[ir.Value] = []

    def __call__(self, *items: Size) -> str:
        """Values by name and numbers as they are, with commas between."""
        return ", ".join(str(item) if isinstance(item, int) else self._name(item) for item in items)

    def empty(self, type_: ir.Type, shape: Sequence[Size]) -> str:
        """An undefined array. `shape` matters where `type_` has a dynamic size."""
        return f"tensor.empty({self(*ops.dynamic_sizes(type_, shape))}) : {type_}"

    def insert(self, body: str, result: ir.Type) -> ir.Value:
        """Inserts operations that compute `%result`."""
        parameters = ", ".join(f"%arg{i}: {value.type}" for i, value in enumerate(self._operands))
        module = ir.Module.parse(
            f"func.func @f({parameters}) -> {result} {{ {body}\n return %result : {result} }}"
        )
        block = module.body.operations[0].regions[0].blocks[0]
        for argument, operand in zip(block.arguments, self._operands, strict=True):
            argument.replace_all_uses_with(operand)
        *steps, end = (op.operation for op in block.operations)
        value = end.operands[0]
        for step in steps:
            ops.relocate(step, ir.Location.current)
            ir.InsertionPoint.current.insert(step.detach_from_parent())
        return value

    def generate(
        self,
        result: ir.Type,
        shape: Sequence[Size],
        body: str,
        inputs: Sequence[tuple[ir.Value, Sequence[str]]] = (),
    ) -> ir.Value:
        """An array whose element at `%d0, %d1, ...` is the `%element` that `body` computes.

        Each input comes with an affine expression in `d0, d1, ...` for each of its axes. The body
        sees their elements as `%in0, %in1, ...`.
        """
        rank = result.rank
        maps = [affine_map(rank, axes) for _, axes in inputs] + [affine_map(rank, loops(rank))]
        values = [value for value, _ in inputs]
        ins = f"ins({self(*values)} : {', '.join(str(v.type) for v in values)})" if values else ""
        elements = [f"%in{i}: {value.type.element_type}, " for i, value in enumerate(values)]
        indices = "\n".join(f"%d{axis} = linalg.index {axis} : index" for axis in range(rank))
        return self.insert(
            f"""
            %empty = {self.empty(result, shape)}
            %result = linalg.generic {{
                indexing_maps = [{", ".join(maps)}],
                iterator_types = [{", ".join(['"parallel"'] * rank)}]
            }} {ins} outs(%empty : {result}) {{
            ^bb0({"".join(elements)}%unused: {result.element_type}):
                {indices if "%d" in body else ""}
                {body}
                linalg.yield {"%element" if body else "%in0"} : {result.element_type}
            }} -> {result}
            """,
            result,
        )

    def _name(self, value: ir.Value) -> str:
        if value not in self._operands:
            self._operands.append(value)
        return f"%arg{self._operands.index(value)}"


def loops(rank: int) -> list[str]:
    return [f"d{axis}" for axis in range(rank)]


def affine_map(rank: int, results: Sequence[str]) -> str:
    return f"affine_map<({', '.join(loops(rank))}) -> ({', '.join(results)})>"
