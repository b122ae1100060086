"""Writes the steps of a plan's routines as C statements."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from iree.jax.cgen import hooks, integers, names
from iree.jax.cgen.hooks import Hook
from iree.jax.cgen.integers import Operand
from iree.jax.cgen.interface import Function, Parameter
from iree.jax.cgen.memory import Globals
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.plan import sizes, steps
from iree.jax.compiler.plan.steps import (
    Branch,
    Buffer,
    Call,
    Callback,
    Check,
    Clear,
    Copy,
    Launch,
    Loop,
    Procedure,
    Role,
    Step,
    Steps,
    Swap,
)
from iree.jax.format import callbacks, checks
from iree.jax.format.callbacks import Print

_ARENA = Parameter("arena", "arena", "uint8_t *")
_GLOBAL_ROLES = Role.CONSTANT, Role.STATE, Role.NEXT


@dataclass
class Shared:
    """What the routines of one plan refer to, and what they need of an instance."""

    globals: Globals
    # The names in C, by a kernel's number and by a subroutine's name.
    kernels: Mapping[int, str]
    subroutines: Mapping[str, str]
    hooks: Sequence[Hook | Print]
    # The bytes that `create` allocates, which are enough for any call with static shapes.
    workspace: int = 0
    messages: list[str] = field(default_factory=list)

    def hook(self, callback: Callback) -> Hook | Print:
        return self.hooks[callbacks.number(callback.name)]


def initializer(shared: Shared, routine: Procedure) -> list[str]:
    shared.workspace = max(shared.workspace, routine.regions[0])
    body = _Writer(shared, routine).body("m->workspace.data")
    return [*shared.globals.first_pointers(), *body, "return 0;"]


def subroutine(shared: Shared, routine: Procedure) -> tuple[list[Parameter], list[str]]:
    """Its parameters and its statements. Its sizes are static."""
    inputs = [Parameter(f"input{i}", "", "const void *") for i in range(len(routine.arguments))]
    outputs = [Parameter(f"output{i}", "", "void *") for i in range(len(routine.results))]
    writer, used = _Writer(shared, routine, [*inputs, *outputs]), set(routine.buffers)
    unused = [x for buffer, x in writer.ports.items() if buffer not in used]
    unused += [_ARENA.value] * (not writer.temporaries)
    body = [*(f"(void){x};" for x in unused), *writer.body(_ARENA.value), "return 0;"]
    return [*inputs, *outputs, _ARENA], body


def procedure(shared: Shared, routine: Procedure, function: Function) -> list[str]:
    arrays = [*function.inputs, *function.outputs]
    lines = [f"TRY({check});" for check in (*function.size_checks(), *function.pointer_checks())]
    called = (shared.hook(x) for x in steps.walk(routine.steps) if isinstance(x, Callback))
    needed = (x for x in called if isinstance(x, Hook) and x.callback.is_required)
    lines += dict.fromkeys(hook.demand() for hook in needed)

    def evaluator(stem: str, apply: Callable[[str, Operand, Operand], Operand]) -> sizes.Evaluator:
        def dimension(argument: int, axis: int) -> Operand:
            return function.shape(function.inputs[argument])[axis]

        return sizes.Evaluator(routine, dimension, functools.partial(_named, lines, stem, apply))

    terms = evaluator("term", integers.wrapping)
    for holds, message in routine.requirements:
        truth = integers.text(terms.size(holds))
        lines.append(f"if (!{truth}) return FAIL(m, {_failure(shared, message)});")

    size = evaluator("size", integers.checked).size
    writer, used = _Writer(shared, routine, arrays, size), set(routine.buffers)
    body, arena = writer.body("m->workspace.data"), size(sum(routine.regions))
    counts = [function.byte_count(array) for array in arrays]
    static = [count for count in (routine.regions[0], *counts) if isinstance(count, int)]
    shared.workspace = max(shared.workspace, sum(map(sizes.aligned, static)))
    if arrays:
        rows = (f"{{{x.value}, {count}, NULL}}" for x, count in zip(arrays, counts, strict=True))
        lines.append(f"Array arrays[] = {{{', '.join(rows)}}};")
        may_fail = any(map(steps.may_fail, steps.walk(routine.steps)))
        numbers = f"{len(function.inputs)}, {len(arrays)}, {str(may_fail).lower()}"
        lines.append(f"TRY(enter(m, {arena}, arrays, {numbers}));")
    lines += (f"TRY({function.require(*limit)});" for limit in writer.limits.items())
    ports = enumerate(writer.ports.items())
    lines += (f"{name} = arrays[{i}].data;" for i, (buffer, name) in ports if buffer in used)
    lines += [*body, *shared.globals.swaps(routine)]
    if function.outputs:
        lines.append(f"leave(arrays + {len(function.inputs)}, {len(function.outputs)});")
    return [*lines, "return 0;"]


def _named(
    lines: list[str],
    stem: str,
    apply: Callable[[str, Operand, Operand], Operand],
    name: str,
    a: Operand,
    b: Operand,
) -> str:
    """Appends the definition of a size to `lines`, and gives its name."""
    variable = f"{stem}{len(lines)}"
    lines.append(f"const int64_t {variable} = {integers.text(apply(name, a, b))};")
    return variable


def _failure(shared: Shared, text: str) -> str:
    """The error code and the message in C. What no check of the program's says is about a size."""
    message = checks.message_in(text)
    code, message = ("argumentError", text) if message is None else ("checkError", message)
    shared.messages.append(message)
    return f"{code}, {names.string(message)}"


class _Writer:
    """`parameters` stand for the routine's arguments and results, and `size` computes its sizes."""

    def __init__(
        self,
        shared: Shared,
        routine: Procedure,
        parameters: Iterable[Parameter] = (),
        size: Callable[[Size], Operand] = int,
    ) -> None:
        self._shared, self._routine, self._size = shared, routine, size
        ports = zip((*routine.arguments, *routine.results), parameters, strict=True)
        self.ports = {port.buffer: parameter.value for port, parameter in ports}
        self.temporaries = [x for x in routine.buffers if x.role is Role.TEMPORARY]
        # What must hold of the dynamic numbers of workgroups, and what to say otherwise.
        self.limits: dict[str, str] = {}
        self._addresses = dict(self.ports)

    def body(self, arena: str) -> list[str]:
        return [*self._lay_out(arena), *self._block(self._routine.steps)]

    def _lay_out(self, arena: str) -> Iterator[str]:
        """Declares a pointer for each region, and for each buffer that is swapped."""
        regions, spots = self._routine.regions, self._routine.spots
        if self.temporaries:
            yield f"uint8_t *const arena = {arena};"
        for region in sorted({spots[x].region for x in self.temporaries} - {0}):
            yield f"uint8_t *const region{region} = arena + {self._size(sum(regions[:region]))};"
        for buffer in self.temporaries:
            region, offset = spots[buffer]
            self._addresses[buffer] = f"region{region}" if region else f"arena + {offset}"
        swaps = (step for step in steps.walk(self._routine.steps) if isinstance(step, Swap))
        swapped = dict.fromkeys(x for swap in swaps for x in (swap.source, swap.target))
        for number, buffer in enumerate(swapped):
            yield f"uint8_t *swapped{number} = {self._addresses[buffer]};"
            self._addresses[buffer] = f"swapped{number}"

    def _block(self, block: Steps) -> Iterator[str]:
        return (line for step in block for line in self._step(step))

    def _step(self, step: Step) -> Iterator[str]:
        at = self._address
        match step:
            case Launch():
                yield self._launch(step)
            case Copy(source, target):
                yield f"copy({at(target)}, {at(source)}, {self._size(target.nbytes)});"
            case Clear(target):
                yield f"clear({at(target)}, {self._size(target.nbytes)});"
            case Swap(source, target):
                yield f"swap(&{at(source)}, &{at(target)});"
            case Branch(choice, (otherwise, then)) if choice.nbytes == 1:
                yield f"if (isTrue({at(choice)})) {{"
                yield from _indented(self._block(then))
                yield from ["} else {"] * bool(otherwise)
                yield from (*_indented(self._block(otherwise)), "}")
            case Branch(choice, arms):
                yield from self._switch(choice, [[*self._block(arm), "break;"] for arm in arms])
            case Check(status, messages):
                failures = (_failure(self._shared, text) for text in messages)
                arms_ = [["break;"], *([f"return FAIL(m, {failure});"] for failure in failures)]
                yield from self._switch(status, arms_)
            case Loop(test, condition, body):
                yield "while (true) {"
                yield from _indented(self._block(test))
                yield f"  if (!isTrue({at(condition)})) break;"
                yield from (*_indented(self._block(body)), "}")
            case Call(name, inputs, outputs, scratch):
                given = ", ".join(map(at, (*inputs, *outputs, scratch)))
                yield f"TRY({self._shared.subroutines[name]}(m, {given}));"
            case Callback():
                yield from self._call_back(step)

    def _call_back(self, step: Callback) -> Iterator[str]:
        hook = self._shared.hook(step)
        places = [
            (self._address(x.buffer) if x.buffer.nbytes else "NULL", [*map(self._size, x.shape)])
            for x in (*step.operands, *step.results)
        ]
        if isinstance(hook, Print):
            yield from hooks.print_calls(hook, places)
            return
        for buffer in (x.buffer for x in step.results if not hook.callback.is_required):
            yield from self._step(Clear(buffer))
        yield hook.call(places)

    def _launch(self, launch: Launch) -> str:
        kernel, workgroups = self._shared.kernels[launch.kernel], self._size(launch.workgroups)
        if isinstance(workgroups, str):
            demand = f"a size is too large for the kernel {kernel}"
            self.limits.setdefault(f"{workgroups} <= (int64_t)UINT32_MAX", demand)
        words = [f"{{{self._address(buffer)}}}" for buffer in launch.buffers]
        words += (f"{{.size = {integers.text(self._size(size))}}}" for size in launch.sizes)
        return f"LAUNCH(m, {kernel}, {workgroups}, {', '.join(words)});"

    def _switch(self, choice: Buffer, arms: list[list[str]]) -> Iterator[str]:
        yield f"switch (numberAt({self._address(choice)})) {{"
        for number, arm in enumerate(arms):
            yield "  default:" if number == len(arms) - 1 else f"  case {number}:"
            yield from _indented(_indented(arm))
        yield "}"

    def _address(self, buffer: Buffer) -> str:
        if buffer.role in _GLOBAL_ROLES:
            return self._shared.globals.address(buffer, self._routine)
        return self._addresses[buffer]


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
