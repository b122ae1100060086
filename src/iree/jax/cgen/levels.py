"""Turns the plan for one kind of processor into its kernels and its routines in C."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from iree.jax.cgen import memory, names, printing, routines
from iree.jax.cgen.hooks import Hook
from iree.jax.cgen.interface import Function
from iree.jax.cgen.weights import Weights
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.plan import steps
from iree.jax.compiler.plan.steps import Launch
from iree.jax.compiler.toolchain import library
from iree.jax.compiler.unit import Unit
from iree.jax.format.callbacks import Print


@dataclass(frozen=True)
class Level:
    """`procedures` has the statements of each schedule, and `subroutines` are whole definitions."""

    machine: Machine
    kernels: library.Kernels
    initializer: list[str]
    procedures: Mapping[str, list[str]]
    subroutines: list[str]
    globals_size: int
    workspace_size: int
    messages: Sequence[str]


class Translator:
    """Makes the levels of one library, which share its weights."""

    def __init__(
        self, name: str, functions: Sequence[Function], hooks: Sequence[Hook | Print]
    ) -> None:
        self._hooks = hooks
        self._name, self._functions = name, [x for f in functions for x in f.scheduled]
        self._subroutines = 0
        self.weights, self.members = Weights(), memory.Members()

    def level(self, unit: Unit) -> Level:
        """It leaves out the plan's accessors of the state, which C does not offer."""
        plan, machine = unit.plan, unit.machine
        assert plan and machine
        by_name = {procedure.name: procedure for procedure in plan.procedures}
        procedures = [by_name[function.signature.name] for function in self._functions]
        called = memory.called(plan, [plan.initializer, *procedures])
        reached = (y for x in (plan.initializer, *procedures, *called) for y in steps.walk(x.steps))
        launched = {x.kernel: plan.kernels[x.kernel] for x in reached if isinstance(x, Launch)}
        kernels = library.compile_kernels(machine, self._name, launched)

        numbered = enumerate(called, self._subroutines)
        private_names = {routine.name: f"subroutine{number}" for number, routine in numbered}
        self._subroutines += len(called)
        globals_ = memory.Globals(plan, procedures, unit.weights, self.weights, self.members)
        shared = routines.Shared(globals_, kernels.symbols, private_names, self._hooks)
        initializer = routines.initializer(shared, plan.initializer)
        subroutines = [
            f"/* {names.comment(x.name)} */\n"
            + printing.definition(
                f"static int {private_names[x.name]}", *routines.subroutine(shared, x)
            )
            for x in called
        ]
        bodies = {
            function.schedule_name: routines.procedure(shared, procedure, function)
            for function, procedure in zip(self._functions, procedures, strict=True)
        }
        needs = globals_.size, shared.workspace, shared.messages
        return Level(machine, kernels, initializer, bodies, subroutines, *needs)
