"""The host's arithmetic in C equals MLIR's own folding of it."""

import itertools

from iree.compiler import ir

from iree.jax.cgen import integers
from iree.jax.cgen.schedule import Expression, expression
from iree.jax.compiler.ir import ops

from c_programs import PRELUDE, WARNINGS, run
from helpers import ROOT
from systems import SANITIZERS

CASTS = {
    "trunci": [("i64", "i32"), ("i32", "i8"), ("i8", "i1")],
    **{name: [("i1", "i32"), ("i8", "i64"), ("i32", "i64")] for name in ("extsi", "extui")},
    **{name: [("i32", "index"), ("index", "i32")] for name in ("index_cast", "index_castui")},
}
PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
# Arithmetic on indices saturates, so theirs stay small.
VALUES = {
    "i1": (0, 1),
    "i8": (-128, -1, 3, 127),
    "i32": (-(2**31), -7, 2, 2**31 - 1),
    "i64": (-(2**63), -1, 0, 63, 2**63 - 1),
    "index": (-7, 0, 2, 2**31 + 5),
}


def cases():
    """The text of an operation on %0 and %1, their type and values, and the result's type."""
    for name, pairs in CASTS.items():
        for old, new in pairs:
            yield from ((f"arith.{name} %0 : {old} to {new}", old, (x,), new) for x in VALUES[old])
    binary = [x for x in sorted(integers.OPERATIONS) if x[6:] not in (*CASTS, "cmpi")]
    binary += [f"arith.cmpi {predicate}," for predicate in PREDICATES]
    for name, (type_, values) in itertools.product(binary, VALUES.items()):
        pairs = itertools.product(values, repeat=2)
        if name.startswith("arith.sh"):
            pairs = [(a, b) for a, b in pairs if 0 <= b < integers.width_of(type_)]
        if name == "util.align":
            pairs = itertools.product((0, 1, 64, 65), [64] * (type_ == "index"))
        result = "i1" if "cmpi" in name else type_
        yield from ((f"{name} %0, %1 : {type_}", type_, pair, result) for pair in pairs)


def test_every_operation_at_the_edges_of_each_width(tmp_path):
    listed, functions = list(cases()), []
    for index, (text, type_, values, result) in enumerate(listed):
        constants = "".join(f"%{i} = arith.constant {x} : {type_}\n" for i, x in enumerate(values))
        body = f"{constants}%r = {text}\nreturn %r : {result}"
        functions.append(f"func.func @f{index}() -> {result} {{ {body} }}")
    with ir.Context():
        module = ir.Module.parse("\n".join(functions))

        def results():
            return [op.operands[0].owner for op in ops.find(module.operation, "func.return")]

        variables = [Expression(name) for name in "ab"]
        texts = [integers.compute(op, variables[: len(op.operands)]).text for op in results()]
        ops.run_passes(module, "canonicalize")
        # What MLIR leaves, such as a division by zero, has no defined value.
        folded = [
            op.attributes["value"] if op.name == "arith.constant" else None for op in results()
        ]
        expected = [
            int(x.value) if isinstance(x, ir.IntegerAttr | ir.BoolAttr) else None for x in folded
        ]

    definitions, rows = {}, []
    for text, (_, type_, values, _) in zip(texts, listed, strict=True):
        number = definitions.setdefault((integers.C_TYPES[type_], text), len(definitions))
        rows.append(f"{{f{number}, {expression(values[0]).text}, {expression(values[-1]).text}}}")
    source = [PRELUDE, "#include <stdbool.h>\n#include <stdint.h>\n#define HELPER"]
    source.append((ROOT / "src/iree/jax/cgen/templates/integers.c").read_text())
    source += [
        f"int64_t f{i}(int64_t x, int64_t y) {{ {type_} a = x, b = y; (void)b; return {text}; }}"
        for (type_, text), i in definitions.items()
    ]
    source.append(f"""
    struct {{ int64_t (*f)(int64_t, int64_t), a, b; }} rows[] = {{{", ".join(rows)}}};
    int main(void) {{
      for (int i = 0; i < {len(rows)}; i++)
        printf("%lld ", (long long)rows[i].f(rows[i].a, rows[i].b));
    }}""")
    (tmp_path / "main.c").write_text("\n".join(source))
    run(["cc", "-std=c11", *WARNINGS, *SANITIZERS, "main.c"], cwd=tmp_path)
    found = map(int, run([tmp_path / "a.out"]).split())
    wrong = [
        row for row in zip(listed, found, expected, strict=True) if row[2] not in (None, row[1])
    ]
    assert not wrong and expected.count(None) < len(expected) / 5
