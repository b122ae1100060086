"""One loaded copy of a module, with its own state, called with flat lists of arrays."""

import threading
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from iree.jax.errors import ArtifactError, OptionError, first_line
from iree.jax.format import manifest as manifests
from iree.jax.format.arrays import Array, ArraySpec
from iree.jax.format.manifest import Manifest
from iree.jax.runtime import cpu
from iree.jax.runtime.binding import VERSION, rt
from iree.jax.runtime.calls import Caller
from iree.jax.runtime.device import IREE_ERRORS, open_device
from iree.jax.runtime.uploads import parameters_module


class Executable:
    def __init__(
        self,
        data: bytes,
        manifest: Manifest,
        weights: rt.ParameterIndex | None,
        device: str | None,
        source: str,
    ) -> None:
        """`source` names the module in errors."""
        target = manifest.target
        cpu.check_can_run(target, source)
        if device is not None and not str(device).startswith(target.driver.partition("-")[0]):
            raise OptionError(
                f"{source} was compiled for {target.name}, which the device {device!r} cannot "
                f"run. Its default device is {target.driver!r}."
            )
        self.manifest = manifest
        self.state_specs = manifest.state
        try:
            self._device = open_device(device or target.driver)
        except ArtifactError as error:
            raise ArtifactError(f"{source} was compiled for {target.name}. {error}") from None
        # Two threads in one context lose updates or corrupt the heap.
        self._turn = threading.Lock()
        instance = self._device.instance
        modules = [rt.create_hal_module(instance, self._device.hal)]
        if weights is not None:
            modules.append(parameters_module(weights, self._device))
        try:
            module = rt.VmModule.copy_buffer(instance, data)
            self._context = rt.VmContext(instance, [*modules, module])
        except IREE_ERRORS as error:
            needed = manifest.producer.get("iree")
            hint = f" It was compiled with, and needs, IREE {needed}." * (needed != VERSION)
            raise ArtifactError(
                f"{source} cannot be loaded by IREE {VERSION}.{hint} {first_line(error)}"
            ) from None
        self._module = module
        self._source = source
        self._callers = {
            signature.name: self._caller(signature.name, signature.inputs, signature.outputs)
            for signature in manifest.procedures
        }
        state = list(manifest.state.values())
        self._get_state = self._caller(manifests.GET_STATE_FUNCTION, [], state)
        self._set_state = self._caller(manifests.SET_STATE_FUNCTION, state, [])

    def _caller(
        self, name: str, inputs: Sequence[ArraySpec], outputs: Sequence[ArraySpec]
    ) -> Caller:
        function = self._module.lookup_function(name)
        # IREE prints a function with its calling convention, which has an "r" for each array.
        convention = f"(0{'r' * len(inputs) or 'v'}_{'r' * len(outputs) or 'v'})"
        if convention not in repr(function):
            raise ArtifactError(
                f"{self._source} is damaged: its code for {name} does not fit its manifest."
            )
        # A global can take over an argument's buffer.
        is_reusable = not self.manifest.state and all(spec.is_static for spec in inputs)
        reusable = inputs if is_reusable else None
        return Caller(self._context, function, self._device, self._turn, outputs, reusable)

    def procedure(self, name: str) -> Caller:
        return self._callers[name]

    def bound_module(self) -> Any:
        """The same context behind IREE's own Python interface, which checks nothing."""
        from iree.runtime.system_api import BoundModule

        config = SimpleNamespace(device=self._device.hal)
        context = SimpleNamespace(vm_context=self._context, config=config)
        return BoundModule(context, self._module)

    def get_state(self) -> dict[str, Array]:
        """The mutable globals, by path."""
        return dict(zip(self.manifest.state, self._get_state([]), strict=True))

    def set_state(self, values: dict[str, Array]) -> None:
        self._set_state([values[path] for path in self.manifest.state])
