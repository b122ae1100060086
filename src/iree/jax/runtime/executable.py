"""One loaded copy of a module, with its own state, called with flat lists of arrays."""

import threading
from collections.abc import Sequence, Sized
from types import SimpleNamespace

from iree import runtime as rt
from iree.runtime import version

from iree.jax.errors import ArtifactError, Error, OptionError, first_line
from iree.jax.format import manifest as manifests
from iree.jax.format.arrays import Array, ArraySpec
from iree.jax.format.manifest import Manifest
from iree.jax.runtime import cpu
from iree.jax.runtime.device import IREE_ERRORS, open_device
from iree.jax.runtime.scheduling import without_preempting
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
            hint = f" It was compiled with, and needs, IREE {needed}." * (needed != version.VERSION)
            raise ArtifactError(
                f"{source} cannot be loaded by IREE {version.VERSION}.{hint} {first_line(error)}"
            ) from None
        self._module = module
        self._functions = {name: module.lookup_function(name) for name in module.function_names}
        for signature in manifest.procedures:
            self._check_function(signature.name, signature.inputs, signature.outputs, source)
        self._check_function(manifests.GET_STATE_FUNCTION, [], manifest.state, source)

    def _check_function(self, name: str, inputs: Sized, outputs: Sized, source: str) -> None:
        # IREE prints a function with its calling convention, which has an "r" for each array.
        convention = f"(0{'r' * len(inputs) or 'v'}_{'r' * len(outputs) or 'v'})"
        if convention not in repr(self._functions.get(name)):
            raise ArtifactError(
                f"{source} is damaged: its code for {name} does not fit its manifest."
            )

    def call(self, name: str, args: Sequence[Array], results: Sequence[ArraySpec]) -> list[Array]:
        device = self._device
        inputs, outputs = rt.VmVariantList(len(args)), rt.VmVariantList(len(results))
        for array in args:
            inputs.push_ref(device.put(array))
        with self._turn:
            try:
                without_preempting(self._context.invoke, self._functions[name], inputs, outputs)
            except IREE_ERRORS as error:
                raise Error(f"{name}() failed in IREE's runtime: {error}") from None
            return [
                device.get(outputs.get_as_object(index, rt.HalBufferView), spec)
                for index, spec in enumerate(results)
            ]

    def bound_module(self) -> rt.system_api.BoundModule:
        """The same context behind IREE's own Python interface, which checks nothing."""
        config = SimpleNamespace(device=self._device.hal)
        context = SimpleNamespace(vm_context=self._context, config=config)
        return rt.system_api.BoundModule(context, self._module)

    def get_state(self) -> dict[str, Array]:
        """The mutable globals, by path."""
        state = self.manifest.state
        values = self.call(manifests.GET_STATE_FUNCTION, [], list(state.values()))
        return dict(zip(state, values, strict=True))

    def set_state(self, values: dict[str, Array]) -> None:
        self.call(manifests.SET_STATE_FUNCTION, [values[path] for path in self.manifest.state], [])
