"""Prints procedures as C: their declarations for the header, and their definitions."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from iree.jax.cgen import names
from iree.jax.cgen.interface import ArrayParameter, Function, Parameter
from iree.jax.cgen.memory import Plan
from iree.jax.cgen.schedule import (
    BUFFER,
    Allocation,
    Assignment,
    Block,
    Call,
    Routine,
    Schedule,
    Step,
    compose,
    listing,
)

_WIDTH = 100
# A line may end after a comma, but not within a string, a comment or a `Range`.
_UNBREAKABLE = re.compile(r'(?:"[^"]*"|/\*.*?\*/|\{[^{}]*}|[^,]|,(?! ))+,?')


def declarations(function: Function, library: str) -> str:
    described = [(size.name, f"the size {size.label}") for size in function.sizes]
    described += [(x.name, _description("argument", x)) for x in function.inputs]
    described += [(x.name, _description("result", x)) for x in function.outputs]
    title = [f"{function.signature.name}()"]
    title += [f"with {p.name}={p.static}" for p in function.signature.parameters if not p.tree]
    title += [f"where {constraint}" for constraint in function.signature.constraints]
    if variants := function.signature.variants:
        title.append(f"for {'; '.join(map(str, variants))}")
    text = _declaration(" ".join(title), described, function.name, library, function.parameters)
    if not function.shapes:
        return text
    job = f"Checks the sizes for {function.name}, and gives the shapes of its dynamic results."
    described = [(x.name, f"int64[{len(x.spec.shape)}], for {x.label}") for x in function.shapes]
    parameters = [*function.sizes, *function.shapes]
    return f"{text}\n\n{_declaration(job, described, function.shapes_name, library, parameters)}"


def definitions(function: Function, levels: Sequence[tuple[Schedule, Plan]], number: int) -> str:
    """`number` tells the function from the library's others."""

    def call(variant: Function) -> list[str]:
        return [f"return finish(m, {variant.schedule_name}({_arguments(variant.parameters)}));"]

    parts = [
        _on_each_level(
            x.schedule_name,
            f"procedure{number}Variant{index}",
            x.parameters,
            [body(schedule.procedures[x.schedule_name], plan) for schedule, plan in levels],
        )
        for index, x in enumerate(function.scheduled)
    ]
    lines = ["TRY(begin(m));", *_by_sizes(function, call, "finish(m, {})")]
    parts.append(definition(f"int {function.name}", function.parameters, lines))
    if function.shapes:
        lines = ["if (!m) return begin(m);", *_by_sizes(function, _shapes, "{}")]
        parameters = [*function.sizes, *function.shapes]
        parts.append(definition(f"int {function.shapes_name}", parameters, lines))
    return "\n".join(parts)


def _by_sizes(
    function: Function, lines_of: Callable[[Function], Iterable[str]], status: str
) -> Iterator[str]:
    """Runs the lines of the first variant that has the given sizes. `status` wraps a refusal."""
    for variant in function.scheduled:
        if not variant.listed:
            yield from lines_of(variant)
            return
        yield f"if ({' && '.join(f'{x.value.text} == {n}' for x, n in variant.listed.items())}) {{"
        yield from (f"  {line}" for line in lines_of(variant))
        yield "}"
    exported = "; ".join(map(str, function.signature.variants))
    refusal = function.require(0, f"the sizes must be one of {exported}")
    yield f"return {status.format(refusal.value.text)};"


def initializer(levels: Sequence[tuple[Schedule, Plan]]) -> str:
    bodies = [body(schedule.initializer, plan) for schedule, plan in levels]
    return _on_each_level("initialize", "initialize", [], bodies)


def _on_each_level(
    name: str, private_name: str, parameters: Sequence[Parameter], bodies: Sequence[list[str]]
) -> str:
    """A function that runs the body of the instance's level."""
    *faster, baseline = bodies
    parts, choices = [], []
    for level, lines in enumerate(faster):
        own = f"{private_name}Level{level}"
        parts.append(definition(f"static int {own}", parameters, lines))
        choices.append(f"if (m->level == &levels[{level}]) return {own}({_arguments(parameters)});")
    return "\n".join([*parts, definition(f"static int {name}", parameters, [*choices, *baseline])])


def _arguments(parameters: Sequence[Parameter]) -> str:
    return ", ".join(["m", *(x.value.text for x in parameters)])


def body(routine: Routine, plan: Plan) -> list[str]:
    labels = {block: f"block{number}" for number, block in enumerate(routine.blocks)}
    variables = dict.fromkeys(x.target for x in routine.steps() if x.target)
    lines = []
    for type_ in sorted({x.type for x in variables if not x.is_global}):
        zero = "{0}" if type_ == BUFFER else "0"
        declared = (f"{x.name} = {zero}" for x in variables if x.type == type_ and not x.is_global)
        lines.append(f"{type_} {', '.join(declared)};")
    for block, following in itertools.zip_longest(routine.blocks, routine.blocks[1:]):
        lines.append(f"{labels[block]}:")
        lines += (_statement(step, plan) for step in block.steps)
        lines += _exits(block, following, labels)
    jumps = {line.strip() for line in lines}
    return [x for x in lines if not x.endswith(":") or f"goto {x[:-1]};" in jumps]


def rows(items: Iterable[object]) -> str:
    """The lines of an array's initializer."""
    return "".join(f"    {item},\n" for item in items)


def _description(role: str, array: ArrayParameter) -> str:
    kind = array.spec.dtype.kind
    form = ", as pairs" if kind == "c" else ", as bits" * (kind != "u" and "uint" in array.type)
    origin = f" {array.label}" * (array.label != array.name)
    return f"{role}{origin}: {array.spec}{form}"


def _declaration(
    title: str,
    described: Sequence[tuple[str, str]],
    name: str,
    library: str,
    parameters: Sequence[Parameter],
) -> str:
    width = max((len(parameter) for parameter, _ in described), default=0)
    lines = [title, *(f"  {parameter:{width}}  {text}" for parameter, text in described)]
    listed = ", ".join([f"{library}_t *", *(x.type + x.name for x in parameters)])
    comment = "\n * ".join(map(names.comment, lines))
    return f"/* {comment} */\n{_wrapped(f'int {name}({listed});', '')}"


def definition(head: str, parameters: Sequence[Parameter], lines: Iterable[str]) -> str:
    listed = ", ".join(["Model *m", *(x.type + x.value.text for x in parameters)])
    text = "".join(f"{_wrapped(line, '' if line.endswith(':') else '  ')}\n" for line in lines)
    unused = "" if re.search(r"\(m\b|\bm->", text) else "  (void)m;\n"
    return f"{_wrapped(f'{head}({listed}) {{', '')}\n{unused}{text}}}\n"


def _shapes(function: Function) -> Iterator[str]:
    checks = [function.require(x.value, f"{x.name} is NULL") for x in function.shapes]
    yield from (f"TRY({check.value.text});" for check in (*function.size_checks(), *checks))
    for array in function.shapes:
        for axis, size in enumerate(function.shape(array)):
            yield compose("{}[{}] = {};", array.value, axis, size).text
    yield "return 0;"


def _statement(step: Step, plan: Plan) -> str:
    match step:
        case Assignment(target, value):
            return f"{target.name} = {value.text};"
        case Call(value):
            return f"TRY({value.text});"
        case Allocation(target, size):
            place = plan.places[step]
            blocks = listing("int", place.blocks)
            held = listing(BUFFER, [holder.value for holder in place.holders])
            return compose("TRY(take(m, &{}, {}, {}, {}));", target.value, size, blocks, held).text


def _exits(block: Block, following: Block | None, labels: dict[Block, str]) -> Iterator[str]:
    if not block.jumps:
        yield "return 0;"
    for jump in block.jumps:
        lines = list(_moves(jump.moves))
        if jump.condition or jump.block is not following:
            lines.append(f"goto {labels[jump.block]};")
        if jump.condition:
            lines = [f"if ({jump.condition.text}) {{", *(f"  {line}" for line in lines), "}"]
        yield from lines


def _moves(moves: Sequence[Assignment]) -> Iterator[str]:
    """Through copies, if one would overwrite what a later one reads."""
    if not any(a.target in b.value.reads for a, b in itertools.combinations(moves, 2)):
        yield from (f"{move.target.name} = {move.value.text};" for move in moves)
        return
    yield "{"
    yield from (f"  {x.target.type} next{i} = {x.value.text};" for i, x in enumerate(moves))
    yield from (f"  {x.target.name} = next{i};" for i, x in enumerate(moves))
    yield "}"


def _wrapped(line: str, indent: str) -> str:
    first, *pieces = _UNBREAKABLE.findall(line)
    lines, is_long = [indent + first], len(indent + line) > _WIDTH
    for piece in pieces:
        if len(lines[-1] + piece) <= _WIDTH and not (is_long and piece.startswith(" LIST(")):
            lines[-1] += piece
        else:
            lines.append(f"{indent}   {piece}")
    return "\n".join(lines)
