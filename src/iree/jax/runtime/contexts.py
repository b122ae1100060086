"""A module's code, and the contexts of IREE's VM that run it. Each context has its own globals."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from iree.jax.errors import ArtifactError, first_line
from iree.jax.format import envelope, frames, memory
from iree.jax.format.arrays import ArraySpec, aligned
from iree.jax.format.manifest import GET_STATE_FUNCTION, SET_STATE_FUNCTION, Manifest
from iree.jax.runtime import callbacks, cpu, interrupts
from iree.jax.runtime.binding import VERSION, rt
from iree.jax.runtime.calls import Caller, Sharing
from iree.jax.runtime.device import IREE_ERRORS, Device, open_device
from iree.jax.runtime.loans import Loan
from iree.jax.runtime.uploads import parameters_module


class Context(NamedTuple):
    """It takes one call at a time: two would lose updates or corrupt the heap."""

    vm: rt.VmContext
    callers: dict[str, Caller]
    flags: interrupts.Flags


def load_code(code: bytes) -> tuple[rt.VmModule, Loan]:
    """Keep the loan for as long as the module's contexts."""
    view = aligned(np.frombuffer(code, np.uint8)).data
    module = rt.VmModule.wrap_buffer(Device.instance, view)
    return module, Loan([view], module)


class Code:
    """What all contexts of a module share. `source` names it in errors."""

    def __init__(
        self,
        data: bytes,
        manifest: Manifest,
        weights: rt.ParameterIndex | None,
        source: str,
        handlers: Mapping[int, callbacks.Handler],
    ) -> None:
        self._handlers = handlers
        self._manifest, self._weights, self._source = manifest, weights, source
        with self._loading():
            with envelope.trailer_of(data, source) as trailer:
                level = trailer.best_level(cpu.features)
            self.module, self._loan = load_code(level.code)

    def start(self, device: Device) -> Context:
        """A context with the first state."""
        with self._loading():
            device.bind_thread()
            modules = [rt.create_hal_module(Device.instance, device.hal)]
            if self._weights is not None:
                modules.append(parameters_module(self._weights, device))
            if imports := self._manifest.imports:
                served = callbacks.serving(imports, self._handlers, device)
                modules.append(callbacks.host_module(served))
            vm = rt.VmContext(Device.instance, [*modules, self.module])
            flags = interrupts.Flags(vm, self.module, device)
            if lend := device.has_workers and self.module.lookup_function(frames.LEND_FUNCTION):
                lent = rt.VmVariantList(1)
                lent.push_ref(open_device("local-sync").reference)
                vm.invoke(lend, lent, rt.VmVariantList(0))
        manifest, state = self._manifest, list(self._manifest.state.values())
        # Under IREE's own planning, a global can take over an argument's buffer, or be a result.
        is_planned = flags.kernels is not None
        reading = Sharing(True, manifest.argument_alignment, is_planned or not state, bool(lend))
        writing = reading if is_planned else Sharing()
        functions = [
            (GET_STATE_FUNCTION, ([], state), writing),
            (SET_STATE_FUNCTION, (state, []), writing),
        ]
        for procedure in manifest.procedures:
            sharing = writing if manifest.writes_state(procedure.name) else reading
            functions += [(f.name, (f.inputs, f.outputs), sharing) for f in procedure.functions]
        callers = {
            name: Caller(vm, flags, self._function(name, *specs), device, specs, sharing)
            for name, specs, sharing in functions
        }
        return Context(vm, callers, flags)

    def _function(
        self, name: str, inputs: Sequence[ArraySpec], outputs: Sequence[ArraySpec]
    ) -> rt.VmFunction:
        function = self.module.lookup_function(name)
        # IREE prints a function with its calling convention, which has an "r" for each array.
        convention = f"(0{'r' * len(inputs) or 'v'}_{'r' * len(outputs) or 'v'})"
        if convention not in repr(function):
            raise ArtifactError(
                f"{self._source} is damaged: its code for {name} does not fit its manifest."
            )
        return function

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except (*IREE_ERRORS, MemoryError) as error:
            if memory.is_exhausted(error):
                raise memory.exhausted(f"Loading {self._source}", error) from None
            needed = self._manifest.producer.get("iree")
            hint = f" It was compiled with, and needs, IREE {needed}." * (needed != VERSION)
            raise ArtifactError(
                f"{self._source} cannot be loaded by IREE {VERSION}.{hint} {first_line(error)}"
            ) from None
