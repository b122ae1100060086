"""Declares a library's procedures and callbacks, with their arrays' sizes, for its header."""

import math
from collections.abc import Iterator, Sequence

from iree.jax.cgen import names, printing
from iree.jax.cgen.hooks import Hook
from iree.jax.cgen.interface import ArrayParameter, Function, Parameter

_OPTIONAL = {True: "", False: " Until it is set, it does nothing."}


class Header:
    def __init__(self, library: str) -> None:
        self._library = library
        self._macros = names.Scope(f"{library.upper()}_")

    def procedure(self, function: Function, docstring: str) -> str:
        signature = function.signature
        title = [f"{signature.name}()"]
        title += [f"with {p.name}={p.static}" for p in signature.parameters if not p.tree]
        title += [f"where {constraint}" for constraint in signature.constraints]
        if signature.variants:
            title.append(f"for {'; '.join(map(str, signature.variants))}")
        text = [" ".join(title), *(["", *docstring.splitlines(), ""] if docstring else ())]
        parts = [
            _comment(text, _described(function)),
            self._prototype(function.name, function.parameters),
            *self._sizes(function.name, function),
        ]
        if function.shapes:
            name = function.name
            job = f"Checks the sizes for {name}, and gives the shapes of its dynamic results."
            shapes = [
                (x.name, f"int64[{len(x.spec.shape)}], for {x.label}") for x in function.shapes
            ]
            prototype = self._prototype(function.shapes_name, [*function.sizes, *function.shapes])
            parts += "", _comment([job], shapes), prototype
        return "\n".join(parts)

    def callback(self, hook: Hook) -> str:
        callback = hook.callback
        texts = [f" with {x.name}={x.text!r}" for x in callback.arguments if x.text is not None]
        title = [
            f"The callback {callback.name}(){''.join(texts)}.{_OPTIONAL[callback.is_required]}",
            "It returns 0, or any other number to fail the call.",
        ]
        listed = ", ".join(["void *context", *(x.type + x.name for x in hook.parameters)])
        setter = f"void {hook.setter}({self._library}_t *, {hook.type_name} *, void *context);"
        parts = (
            _comment(title, _described(hook)),
            printing.wrapped(f"typedef int {hook.type_name}({listed});"),
            printing.wrapped(setter),
            *self._sizes(hook.type_name.removesuffix("_t"), hook),
        )
        return "\n".join(parts)

    def _prototype(self, name: str, parameters: Sequence[Parameter]) -> str:
        listed = ", ".join([f"{self._library}_t *", *(x.type + x.name for x in parameters)])
        return printing.wrapped(f"int {name}({listed});")

    def _sizes(self, name: str, owner: Function | Hook) -> Iterator[str]:
        """Macros for each array's number of C elements, and for a matrix its static axes too."""
        variables = {size.label: size.name for size in owner.sizes}
        for array in (*owner.inputs, *owner.outputs):
            stem = f"{name.removeprefix(self._library)}_{array.name}".upper()
            shape = array.spec.shape
            dynamic = [size for size in shape if isinstance(size, str)]
            count = math.prod(x for x in array.spec.as_real().shape if isinstance(x, int))
            if not dynamic:
                yield f"#define {self._macros.claim(f'{stem}_SIZE')} {count}"
            elif all(size in variables for size in dynamic):
                factors = [variables[size] for size in dynamic]
                head = f"{self._macros.claim(f'{stem}_SIZE')}({', '.join(dict.fromkeys(factors))})"
                product = " * ".join([f"(int64_t){count}", *(f"({x})" for x in factors)])
                yield f"#define {head} ({product})"
            for axis, size in enumerate(shape):
                if len(shape) > 1 and isinstance(size, int):
                    yield f"#define {self._macros.claim(f'{stem}_DIM{axis}')} {size}"


def _described(owner: Function | Hook) -> list[tuple[str, str]]:
    described = [(size.name, f"the size {size.label}") for size in owner.sizes]
    described += [(x.name, _description("argument", x)) for x in owner.inputs]
    return described + [(x.name, _description("result", x)) for x in owner.outputs]


def _description(role: str, array: ArrayParameter) -> str:
    kind = array.spec.dtype.kind
    form = ", as pairs" if kind == "c" else ", as bits" * (kind != "u" and "uint" in array.type)
    origin = f" {array.label}" * (array.label != array.name)
    return f"{role}{origin}: {array.spec}{form}"


def _comment(text: Sequence[str], described: Sequence[tuple[str, str]]) -> str:
    width = max((len(parameter) for parameter, _ in described), default=0)
    first, *lines = (*text, *(f"  {parameter:{width}}  {about}" for parameter, about in described))
    rest = "".join(f"\n * {names.comment(line)}".rstrip() for line in lines)
    return f"/* {names.comment(first)}{rest} */"
