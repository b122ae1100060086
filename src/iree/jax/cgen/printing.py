"""Prints the definitions of procedures as C."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from iree.jax.cgen.interface import Function, Parameter

_WIDTH = 100
_STRING = re.compile(r'"[^"]*"')
# A line may end after a comma, but not within a string, a comment or a `Word`.
_UNBREAKABLE = re.compile(r'(?:"[^"]*"|/\*.*?\*/|\{[^{}]*}|[^,]|,(?! ))+,?')


def definitions(function: Function, levels: Sequence[Mapping[str, list[str]]], number: int) -> str:
    """`levels` have the statements of each schedule. `number` tells the function from others."""

    def call(variant: Function) -> list[str]:
        return [f"return finish(m, {variant.schedule_name}({_arguments(variant.parameters)}));"]

    parts = [
        _on_each_level(
            x.schedule_name,
            f"procedure{number}Variant{index}",
            x.parameters,
            [level[x.schedule_name] for level in levels],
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
        yield f"if ({' && '.join(f'{x.value} == {n}' for x, n in variant.listed.items())}) {{"
        yield from (f"  {line}" for line in lines_of(variant))
        yield "}"
    exported = "; ".join(map(str, function.signature.variants))
    refusal = function.require(0, f"the sizes must be one of {exported}")
    yield f"return {status.format(refusal)};"


def initializer(bodies: Sequence[list[str]]) -> str:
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
    return ", ".join(["m", *(x.value for x in parameters)])


def rows(items: Iterable[object]) -> str:
    """The lines of an array's initializer."""
    return "".join(f"    {item},\n" for item in items)


def definition(head: str, parameters: Sequence[Parameter], lines: Iterable[str]) -> str:
    listed = ", ".join(["Model *m", *(x.type + x.value for x in parameters)])
    text = "".join(f"{wrapped(f'  {line}')}\n" for line in lines)
    unused = "" if re.search(r"\(m\b|\bm->", _STRING.sub("", text)) else "  (void)m;\n"
    return f"{wrapped(f'{head}({listed}) {{')}\n{unused}{text}}}\n"


def _shapes(function: Function) -> Iterator[str]:
    checks = [function.require(x.value, f"{x.name} is NULL") for x in function.shapes]
    yield from (f"TRY({check});" for check in (*function.size_checks(), *checks))
    for array in function.shapes:
        for axis, size in enumerate(function.shape(array)):
            yield f"{array.value}[{axis}] = {size};"
    yield "return 0;"


def wrapped(line: str) -> str:
    first, *pieces = _UNBREAKABLE.findall(line)
    lines, indent = [first], len(line) - len(line.lstrip())
    for piece in pieces:
        if len(lines[-1] + piece) <= _WIDTH:
            lines[-1] += piece
        else:
            lines.append(f"{' ' * indent}   {piece}")
    return "\n".join(lines)
