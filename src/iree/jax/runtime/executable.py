"""One loaded copy of a module, with its own state, called with flat lists of arrays."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from iree.jax.errors import ArtifactError, Error, OptionError, first_line
from iree.jax.format import memory
from iree.jax.format.arrays import Array, ArraySpec
from iree.jax.format.manifest import GET_STATE_FUNCTION, SET_STATE_FUNCTION, Manifest, Signature
from iree.jax.runtime import cpu, forks
from iree.jax.runtime.arguments import choose_function
from iree.jax.runtime.binding import VERSION, rt
from iree.jax.runtime.calls import Caller
from iree.jax.runtime.device import IREE_ERRORS, Device, open_device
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
        self._weights, self._uri, self._source = weights, str(device or target.driver), source
        with self._loading():
            self._module = rt.VmModule.copy_buffer(Device.instance, data)
        # Two threads in one context lose updates or corrupt the heap.
        self._turn = threading.Lock()
        self._has_first_state = True
        self._callers: dict[str, Caller] = {}
        self._start()
        forks.notify(self)

    def _start(self) -> None:
        """Makes a context, which has the first state."""
        try:
            self._device = open_device(self._uri)
        except ArtifactError as error:
            target = self.manifest.target.name
            raise ArtifactError(f"{self._source} was compiled for {target}. {error}") from None
        with self._loading():
            modules = [rt.create_hal_module(Device.instance, self._device.hal)]
            if self._weights is not None:
                modules.append(parameters_module(self._weights, self._device))
            self._context = rt.VmContext(Device.instance, [*modules, self._module])
        state = list(self.manifest.state.values())
        procedures = self.manifest.procedures
        functions = [(f.name, f.inputs, f.outputs) for p in procedures for f in p.functions]
        functions += [(GET_STATE_FUNCTION, [], state), (SET_STATE_FUNCTION, state, [])]
        self._callers = {name: self._caller(name, ins, outs) for name, ins, outs in functions}

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except (*IREE_ERRORS, MemoryError) as error:
            if memory.is_exhausted(error):
                raise memory.exhausted(f"Loading {self._source}", error) from None
            needed = self.manifest.producer.get("iree")
            hint = f" It was compiled with, and needs, IREE {needed}." * (needed != VERSION)
            raise ArtifactError(
                f"{self._source} cannot be loaded by IREE {VERSION}.{hint} {first_line(error)}"
            ) from None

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
        return Caller(self._context, function, self._device, outputs, reusable)

    def after_fork(self) -> None:
        """Gives up a context that needs the parent's threads, or is in the middle of a call."""
        if self._device.has_workers or self._turn.locked():
            forks.abandon((self._context, self._callers))
            self._callers = {}
        self._turn = threading.Lock()

    def _restart(self, *, needs_state: bool) -> None:
        if needs_state and self.manifest.state and not self._has_first_state:
            raise Error(
                f"The state of {self._source} did not survive fork(): it was with the parent's "
                "threads. Start afresh in the child, or set a state with load_state()."
            )
        self._start()

    def _call(self, name: str, arrays: Sequence[Array]) -> list[Array]:
        with self._turn:
            if not self._callers:
                self._restart(needs_state=name != SET_STATE_FUNCTION)
            self._has_first_state &= name == GET_STATE_FUNCTION
            return self._callers[name](arrays)

    def procedure(self, signature: Signature) -> Callable[[Sequence[Array]], list[Array]]:
        if not signature.variants:
            return functools.partial(self._call, signature.name)
        return lambda arrays: self._call(choose_function(signature, arrays).name, arrays)

    def bound_module(self) -> Any:
        """The same context behind IREE's own Python interface, which checks nothing."""
        from iree.runtime.system_api import BoundModule

        with self._turn:
            if not self._callers:
                self._restart(needs_state=True)
            self._has_first_state = False
        config = SimpleNamespace(device=self._device.hal)
        context = SimpleNamespace(vm_context=self._context, config=config)
        return BoundModule(context, self._module)

    def get_state(self) -> dict[str, Array]:
        """The mutable globals, by path."""
        return dict(zip(self.manifest.state, self._call(GET_STATE_FUNCTION, []), strict=True))

    def set_state(self, values: dict[str, Array]) -> None:
        self._call(SET_STATE_FUNCTION, [values[path] for path in self.manifest.state])
