"""Rewrites matmuls of dynamic size into linalg.

Lowering has given the operands and the result one real, signed type.
"""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo
from iree.jax.compiler.ir.snippets import Snippet, affine_map, loops


def _dot(op: ir.Operation, result: ir.Type) -> ir.Value:
    numbers = ops.fields(op.attributes["dot_dimension_numbers"])
    shape: list[ops.Size] = []
    maps = []
    for side, operand in zip(("lhs", "rhs"), op.operands, strict=True):
        batch = numbers.get(f"{side}_batching_dimensions", [])
        summed = numbers.get(f"{side}_contracting_dimensions", [])
        sizes, rank = ops.shape_of(operand), result.rank + len(summed)
        shape = shape or [sizes[axis] for axis in batch]
        loop_of = {axis: loop for loop, axis in enumerate(batch)}
        loop_of |= {axis: loop for loop, axis in enumerate(summed, result.rank)}
        for axis, size in enumerate(sizes):
            if axis not in loop_of:
                loop_of[axis] = len(shape)
                shape.append(size)
        maps.append(affine_map(rank, [f"d{loop_of[axis]}" for axis in range(len(sizes))]))
    maps.append(affine_map(rank, loops(result.rank)))

    text, (a, b), element = Snippet(), op.operands, result.element_type
    if any(b.type.is_dynamic_dim(axis) for axis in summed):
        # IREE fuses broadcasts into the matmul. If both operands are broadcast along the summed
        # axis, nothing is left to give that axis its size, and the compiler fails.
        b = stablehlo.barrier(b)
    zero, kind = ("0", "i") if isinstance(element, ir.IntegerType) else ("0.0", "f")
    iterators = ['"parallel"'] * result.rank + ['"reduction"'] * len(summed)
    return text.insert(
        f"""
        %zero = arith.constant {zero} : {element}
        %empty = {text.empty(result, shape)}
        %zeros = linalg.fill ins(%zero : {element}) outs(%empty : {result}) -> {result}
        %result = linalg.generic {{
            indexing_maps = [{", ".join(maps)}], iterator_types = [{", ".join(iterators)}]
        }} ins({text(a, b)} : {a.type}, {b.type}) outs(%zeros : {result}) {{
        ^bb0(%a: {element}, %b: {element}, %sum: {element}):
            %term = arith.mul{kind} %a, %b : {element}
            %more = arith.add{kind} %sum, %term : {element}
            linalg.yield %more : {element}
        }} -> {result}
        """,
        result,
    )


REWRITES = {"stablehlo.dot_general": _dot}
