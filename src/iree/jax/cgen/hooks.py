"""A library's callbacks and prints, as the function pointers that its user sets."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from iree.jax.cgen import interface, names
from iree.jax.cgen.integers import Operand
from iree.jax.cgen.interface import ArrayParameter, Parameter
from iree.jax.format.callbacks import Callback, Field, Import, Print

# The format specifications that mean the same to Python and to printf.
_SHARED_STYLE = re.compile(r":[+ ]?\d{0,2}(\.\d\d?)?[eEfFgG]")

# The address of an array in C, and its shape.
Place = tuple[str, Sequence[Operand]]


@dataclass(frozen=True)
class Hook:
    """The pointer for one way of calling a callback. Each of `sizes` is labelled with its text."""

    callback: Callback
    member: str
    type_name: str
    setter: str
    sizes: list[Parameter]
    inputs: list[ArrayParameter]
    outputs: list[ArrayParameter]

    @property
    def parameters(self) -> list[Parameter]:
        return [*self.sizes, *self.inputs, *self.outputs]

    def demand(self) -> str:
        """The statement that fails a call before its first step, unless the pointer is set."""
        message = names.string(f"The callback {self.callback.name} is not set. See {self.setter}.")
        return f"if (!m->hooks.{self.member}) return FAIL(m, callbackError, {message});"

    def call(self, places: Sequence[Place]) -> str:
        arrays = [*self.inputs, *self.outputs]
        sizes = {
            text: size
            for array, (_, shape) in zip(arrays, places, strict=True)
            for text, size in zip(array.spec.shape, shape, strict=True)
        }
        given = [f"m->hooks.{self.member}_context", *(str(sizes[x.label]) for x in self.sizes)]
        given += (f"(void *)({address})" for address, _ in places)
        name = names.string(self.callback.name)
        return f"CALL_BACK(m, {name}, m->hooks.{self.member}, {', '.join(given)});"


def hooks(imports: Sequence[Import], library: names.Scope) -> list[Hook | Print]:
    return [x if isinstance(x, Print) else _hook(x, i, library) for i, x in enumerate(imports)]


def _hook(callback: Callback, number: int, library: names.Scope) -> Hook:
    scope = names.Scope(taken=["context"])
    shapes = (spec.shape for spec in (*callback.operands, *callback.results))
    texts = dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str))
    sizes = [Parameter(scope.claim(text), text, "int64_t ") for text in texts]
    inputs = [interface.array(scope, *named, is_const=True) for named in callback.named_operands]
    is_one = len(callback.results) == 1
    outputs = [
        interface.array(scope, "out" if is_one else f"out[{index}]", spec)
        for index, spec in enumerate(callback.results)
    ]
    stem = names.words(callback.name)
    type_name, setter = library.claim_together(stem, "{}_t", "set_{}")
    return Hook(callback, f"callback{number}", type_name, setter, sizes, inputs, outputs)


def members(found: Sequence[Hook | Print], library: str) -> str:
    """The fields of the struct that holds an instance's pointers."""
    types = {x.member: x.type_name for x in found if isinstance(x, Hook)}
    if any(isinstance(x, Print) for x in found):
        types["print"] = f"{library}_print_t"
    return "".join(f"  {kind} *{name};\n  void *{name}_context;\n" for name, kind in types.items())


def setter(hook: Hook) -> str:
    return f"""void {hook.setter}(Model *m, {hook.type_name} *function, void *context) {{
  if (!m) return;
  m->hooks.{hook.member} = function;
  m->hooks.{hook.member}_context = context;
}}
"""


def print_calls(entry: Print, places: Sequence[Place]) -> Iterator[str]:
    *texts, last = entry.texts
    for text, field, (address, shape) in zip(texts, entry.fields, places, strict=True):
        yield f"printText(m, {names.string(text)});"
        listed = f"(const int64_t[]){{{', '.join(map(str, shape))}}}" if shape else "NULL"
        yield f"printArray(m, {address}, {_style(entry, field)}, {len(shape)}, {listed});"
    yield f"printText(m, {names.string(last + chr(10))});"


def _style(entry: Print, field: Field) -> str:
    options, dtype = {**np.get_printoptions(), **dict(entry.options)}, field.array.dtype
    format_ = f"%{field.style[1:]}" if _SHARED_STYLE.fullmatch(field.style) else "%.8g"
    edge, threshold = (min(int(options[key]), 2**31 - 1) for key in ("edgeitems", "threshold"))
    return f"(Style){{'{dtype.kind}', {dtype.itemsize}, \"{format_}\", {edge}, {threshold}}}"
